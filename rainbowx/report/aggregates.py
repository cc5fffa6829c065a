"""Scores aggregated over games, with stratified bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import bootstrap

TITLES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "optimality_gap": "Optimality gap"}
CONFIDENCE = 0.95
RESAMPLES = 10_000
_RESAMPLES_A_BATCH = 500


@dataclass(frozen=True)
class Estimate:
    """A value, and its interval if there are runs enough for one."""

    value: float
    low: float | None = None
    high: float | None = None


def aggregate(games: Sequence[ArrayLike], seed: int = 0) -> dict[str, Estimate]:
    """The aggregates in `TITLES`, of the normalised scores [runs] of each game.

    Every game weighs the same, however many runs it has. Runs are resampled within each game, so a
    game with one run would pass for certain: then there are no intervals.
    """
    samples = [np.sort(np.asarray(runs, float)) for runs in games]
    columns = [_statistics(*samples)]
    if min(map(len, samples)) > 1:
        columns += bootstrap(
            samples,
            _statistics,
            n_resamples=RESAMPLES,
            batch=_RESAMPLES_A_BATCH,
            confidence_level=CONFIDENCE,
            method="percentile",
            rng=np.random.default_rng(seed),
        ).confidence_interval
    rows = np.transpose(columns).tolist()
    return {name: Estimate(*row) for name, row in zip(TITLES, rows, strict=True)}


def _statistics(*games: np.ndarray, axis: int = -1) -> np.ndarray:
    """Each game's scores [..., runs] -> [4, ...]. SciPy always puts the runs on the last axis."""
    means = np.stack([runs.mean(axis) for runs in games], -1)
    scores = np.concatenate(games, axis)
    counts = np.array([runs.shape[axis] for runs in games])
    weights = np.repeat(1 / (counts * len(games)), counts)
    gap = (np.maximum(1 - scores, 0) * weights).sum(-1)
    iqm = _interquartile_mean(scores, weights)
    return np.stack([means.mean(-1), np.median(means, -1), iqm, gap])


def _interquartile_mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With equal weights it is ``scipy.stats.trim_mean(scores, 0.25)``, which rounds cuts down."""
    cut = (len(weights) // 4) / len(weights)
    order = scores.argsort(-1)
    ends = np.clip(weights[order].cumsum(-1), cut, 1 - cut)
    kept = np.diff(ends, prepend=cut)
    return (np.take_along_axis(scores, order, -1) * kept).sum(-1) / (1 - 2 * cut)
