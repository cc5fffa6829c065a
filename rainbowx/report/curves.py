"""Learning curves: one run's from its rows, and their mean over seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rainbowx.report.panels import Panel, known_panels
from rainbowx.store.metrics import Row, reading_metrics


class Curve(NamedTuple):
    """Points in increasing order of x."""

    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    """The mean of several curves and its standard error, where all of them are known."""

    x: np.ndarray
    mean: np.ndarray
    error: np.ndarray


def read_curves(path: Path, axis: str) -> dict[str, Curve]:
    """A curve for each of `PANELS` and each key of the `train` rows. Empty if there are no rows."""
    with reading_metrics(path) as rows:
        keys = {key: None for row in rows if row["kind"] == "train" for key in row if key != "kind"}
        panels = known_panels(keys)
        return {name: read_curve(rows, panel, axis) for name, panel in panels.items() if rows}


def read_curve(rows: Sequence[Row], panel: Panel, axis: str) -> Curve:
    """The panel's finite values against the rows' `axis`."""
    rows = [row for row in rows if row["kind"] == panel.kind]
    if panel.kind == "train":
        # The warm-up makes no updates, and its speed would dwarf the rest.
        rows = [row for row in rows if row.get("updates")] or rows
    pairs = [(row[axis], row.get(panel.key)) for row in rows]
    points = np.array(pairs, float).reshape(-1, 2)
    points = points[np.isfinite(points).all(1)]
    return Curve(*points[points[:, 0].argsort(kind="stable")].T)


def smooth(curve: Curve, points: int) -> Curve:
    """At most `points` points: the means of x and y in equal spans of x, so that nothing lags."""
    distinct, bins = np.unique(curve.x, return_inverse=True)
    if len(distinct) > points:
        fraction = (curve.x - distinct[0]) / (distinct[-1] - distinct[0])
        bins = np.minimum((fraction * points).astype(int), points - 1)
    counts = np.bincount(bins)
    return Curve(*(np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in curve))


def pool(curves: Sequence[Curve]) -> Band:
    """The band of two or more curves, interpolated linearly over the range that all cover."""
    first, last = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(first <= x) & (x <= last)]
    values = np.array([np.interp(x, *curve) for curve in curves])
    return Band(x, values.mean(0), values.std(0, ddof=1) / np.sqrt(len(curves)))


def outside(curve: Curve, band: Band) -> list[Curve]:
    """The parts of `curve` that `band` does not cover, each joined to the band's end."""
    if not len(band.x):
        return [curve]
    before, after = curve.x[curve.x < band.x[0]], curve.x[curve.x > band.x[-1]]
    spans = (np.r_[before, band.x[0]], np.r_[band.x[-1], after])
    return [Curve(x, np.interp(x, *curve)) for x in spans if len(x) > 1]
