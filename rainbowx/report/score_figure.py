"""The figure of a report: a panel for each aggregate, and a row for each method."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from pathlib import Path
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rainbowx.report.aggregates import CONFIDENCE, TITLES
from rainbowx.report.scores import Method
from rainbowx.report.style import COLORS, paper_figure

PANELS_PER_ROW = 4
LABEL_CHARACTERS = 32


def draw_scores(methods: Sequence[Method], path: Path) -> None:
    """If no game has a human score, each environment gets a panel of its runs' raw scores."""
    scored = [method for method in methods if method.aggregates]
    shown = scored or methods
    panels = list(TITLES) if scored else sorted({game for m in methods for game in m.scores})
    columns, rows = min(len(panels), PANELS_PER_ROW), ceil(len(panels) / PANELS_PER_ROW)
    size = (1.4 + 1.7 * max(columns, 2), 0.3 + rows * (0.55 + 0.32 * len(shown)))
    with paper_figure(path, *size) as figure:
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
        for axes, name in zip(grid, panels, strict=False):
            for row, (method, color) in enumerate(zip(shown, cycle(COLORS))):
                (_draw_estimate if scored else _draw_runs)(axes, method, name, row, color)
            axes.set_title(TITLES[name] if scored else name)
            axes.set_yticks(range(len(shown)), [fill(m.label, LABEL_CHARACTERS) for m in shown])
            axes.set_ylim(len(shown) - 0.5, -0.5)
            axes.xaxis.set_major_locator(MaxNLocator(3))
            axes.use_sticky_edges = False
            axes.margins(x=0.08)
            axes.tick_params(axis="y", length=0)
            axes.grid(False, axis="y")
            axes.spines["left"].set_visible(False)
        for axes in grid[len(panels) :]:
            axes.remove()
        caption = "Human-normalised score" if scored else "Score of each run, and their mean"
        if any(method.aggregates["iqm"].low is not None for method in scored):
            caption += f", with {CONFIDENCE:.0%} stratified bootstrap intervals"
        figure.supxlabel(caption, fontsize="medium")


def _draw_estimate(axes: Axes, method: Method, name: str, row: int, color: str) -> None:
    estimate = method.aggregates[name]
    if estimate.low is None or estimate.high is None:
        axes.plot(estimate.value, row, "o", color=color, markersize=5)
    else:
        axes.barh(row, estimate.high - estimate.low, 0.6, estimate.low, color=color, alpha=0.7)
        axes.vlines(estimate.value, row - 0.3, row + 0.3, color="black")


def _draw_runs(axes: Axes, method: Method, name: str, row: int, color: str) -> None:
    if game := method.games.get(name):
        axes.plot(game["scores"], [row] * game["runs"], "o", color=color, alpha=0.7, markersize=5)
        axes.vlines(game["mean"], row - 0.3, row + 0.3, color="black")
