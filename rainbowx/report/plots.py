"""The figure of learning curves. It needs the `plot` extra."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil, sqrt
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rainbowx.report.curves import Curve, outside, pool, smooth
from rainbowx.report.panels import Panel
from rainbowx.report.style import COLORS, paper_figure

PANEL_WIDTH_INCHES, PANEL_HEIGHT_INCHES = 2.7, 2.05
MAX_MARKERS = 12
EPISODES_PER_POINT, MIN_RETURN_POINTS = 10, 20
SHORTEST_STUB = 0.05
"""A run is drawn beyond its band only if that is more than this fraction of it."""
DASHES = ("-", "--", ":", "-.")

Look = dict[str, Any]


class RunCurves(NamedTuple):
    """One run's curve for each panel's name. Runs of the same game and label are pooled."""

    game: str
    label: str
    curves: Mapping[str, Curve]


def plot_runs(
    path: Path,
    runs: Sequence[RunCurves],
    panels: Mapping[str, Panel],
    timed: bool,
    points: int,
    title: str | None = None,
) -> None:
    """Draw `panels` for each game. x is in seconds if `timed`, and otherwise in steps."""
    games = sorted({run.game for run in runs})
    cells = [(game, name) for game in games for name in panels]
    if len(games) > 1 and len(panels) > 1:
        columns = len(panels)
    else:
        columns = len(cells) if len(cells) <= 3 else ceil(sqrt(len(cells)))
    rows = ceil(len(cells) / columns)
    size = 1.5 if len(cells) == 1 else 1
    width, height = size * columns * PANEL_WIDTH_INCHES, size * rows * PANEL_HEIGHT_INCHES
    labels = dict.fromkeys(run.label for run in runs)
    looks = {
        label: {"color": COLORS[i % len(COLORS)], "ls": DASHES[i // len(COLORS) % len(DASHES)]}
        for i, label in enumerate(labels)
    }
    with paper_figure(path, width, height + 0.25) as figure:
        for index, (game, name) in enumerate(cells):
            axes = figure.add_subplot(rows, columns, index + 1)
            shown = [run for run in runs if run.game == game]
            for label, look in looks.items():
                found = (run.curves.get(name) for run in shown if run.label == label)
                if curves := [curve for curve in found if curve is not None and len(curve.x)]:
                    count = _return_points(curves, points) if name == "return" else points
                    _draw(axes, curves, count, look, dots=len(shown) == 1 and name == "return")
            ends = [curve.x[-1] for run in shown for curve in run.curves.values() if len(curve.x)]
            _label_x(axes, max(ends, default=0) or 1, timed)
            _label_y(axes, panels[name])
            if len(games) > 1:
                axes.set_title(fill(game, 32))
        figure.align_ylabels()
        if title := games[0] if title is None and len(games) == 1 else title:
            figure.suptitle(fill(title, int(width * 12)))
        _add_legend(figure, runs, looks)


def _return_points(curves: list[Curve], points: int) -> int:
    """Single episodes are noisy, so a short run gets fewer points, each the mean of several."""
    episodes = max(len(curve.x) for curve in curves)
    return min(points, max(episodes // EPISODES_PER_POINT, MIN_RETURN_POINTS))


def _draw(axes: Axes, curves: list[Curve], points: int, look: Look, dots: bool) -> None:
    def line(curve: Curve, **more: Any) -> None:
        axes.plot(*curve, marker="o" if len(curve.x) <= MAX_MARKERS else "", **look, **more)

    smoothed = [smooth(curve, points) for curve in curves]
    if len(curves) == 1:
        if dots and len(smoothed[0].x) < len(curves[0].x):
            alpha = min(0.3, 10 / sqrt(len(curves[0].x)))
            axes.plot(*curves[0], ".", color=look["color"], alpha=alpha, mew=0, rasterized=True)
        line(smoothed[0])
        return
    band = pool(smoothed)
    line(Curve(band.x, band.mean))
    if len(band.x) == 1:
        axes.errorbar(*band, color=look["color"], capsize=2, linewidth=0.8)
    elif len(band.x):
        low, high = band.mean - band.error, band.mean + band.error
        axes.fill_between(band.x, low, high, color=look["color"], alpha=0.2, linewidth=0)
    # Beyond the band each seed is drawn alone, because a mean of fewer seeds would jump.
    for curve in smoothed:
        for part in outside(curve, band):
            if not len(band.x):
                line(part, linewidth=0.6, alpha=0.6)
            elif part.x[-1] - part.x[0] > curve.x[-1] * SHORTEST_STUB:
                axes.plot(*part, **look, linewidth=0.6, alpha=0.6)


def _label_x(axes: Axes, end: float, timed: bool) -> None:
    axes.set_xlim(0, end * 1.03)
    if not timed:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("Agent steps")
        return
    units = (("hours", 3600), ("minutes", 60))
    unit, seconds = next((unit for unit in units if end >= 3 * unit[1]), ("seconds", 1))
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, end / seconds)
    ticks = [tick for tick in ticks if tick * seconds <= end * 1.03]
    axes.set_xticks([tick * seconds for tick in ticks], [f"{tick:g}" for tick in ticks])
    axes.set_xlabel(f"Time ({unit})")


def _label_y(axes: Axes, panel: Panel) -> None:
    axes.set_ylabel(fill(panel.label, 26))
    low, high = axes.dataLim.intervaly
    if not axes.lines:
        axes.text(0.5, 0.5, "no data", color="grey", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
        axes.grid(False)
    elif panel.key.startswith("loss") and 0 < 100 * low < high:
        axes.set_yscale("log")
        # The default labels are mathematical text, which the style turns off.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    elif panel.key == "steps_per_second" and high > 0:
        axes.set_ylim(0, high * 1.05)


def _add_legend(figure: Figure, runs: Sequence[RunCurves], looks: dict[str, Look]) -> None:
    """Below the panels, where it hides no curve."""
    entries, pooled = [], False
    for label in looks:
        counts = Counter(run.game for run in runs if run.label == label).values()
        pooled |= max(counts) > 1
        number = " to ".join(map(str, sorted({min(counts), max(counts)})))
        seeds = f"{number} run{'s' * (max(counts) > 1)}"
        entries.append(fill(f"{label} ({seeds})" if len(looks) > 1 else seeds, 60))
    if len(looks) == 1 and not pooled:
        return
    entry_inches = 0.6 + 0.07 * min(60, max(map(len, entries)))
    figure.legend(
        [Line2D([], [], **look) for look in looks.values()],
        entries,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(1, min(len(entries), int(figure.get_figwidth() / entry_inches))),
        title="Mean ± standard error over seeds" if pooled else None,
    )
