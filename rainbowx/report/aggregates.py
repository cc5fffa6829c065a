"""Scores aggregated over games, with stratified bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import bootstrap

TITLES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "optimality_gap": "Optimality gap"}
CONFIDENCE = 0.95
RESAMPLES = 10_000
_RESAMPLES_PER_BATCH = 500


@dataclass(frozen=True)
class Estimate:
    """An aggregate, with its 95% confidence interval.

    Attributes:
        value: The aggregate of the scores as they were given.
        low: The interval's lower end, or None if some game has only one run.
        high: The interval's upper end, or None likewise.
    """

    value: float
    low: float | None = None
    high: float | None = None


def aggregate(games: Sequence[ArrayLike], seed: int = 0) -> dict[str, Estimate]:
    """The mean, median, interquartile mean and optimality gap of scores over several games.

    Every game weighs the same, however many runs it has. Runs are resampled within each game. A
    game with one run would seem to have no variance, so then there are no intervals.

    Args:
        games: For each game, the normalised score of each of its runs. The optimality gap is the
            mean shortfall below a score of 1.
        seed: Seeds the bootstrap's resampling.

    Returns:
        An `Estimate` under each of `mean`, `median`, `iqm` and `optimality_gap`.
    """
    samples = [np.sort(np.asarray(runs, float)) for runs in games]
    columns = [_statistics(*samples)]
    if min(map(len, samples)) > 1:
        columns += bootstrap(
            samples,
            _statistics,
            n_resamples=RESAMPLES,
            batch=_RESAMPLES_PER_BATCH,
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
