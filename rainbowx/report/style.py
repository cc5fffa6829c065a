"""The look of every figure, and how one is saved. It needs the `plot` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import rc_context, rcsetup, style
from matplotlib.figure import Figure

from rainbowx.store.files import write_atomically

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
"""Okabe and Ito's palette for colour-blind readers, with grey in place of its yellow."""

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": rcsetup.cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.titlesize": 10.5,
    "font.size": 8.5,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "savefig.dpi": 200,
    "text.parse_math": False,  # A dollar sign in a user's label is a dollar sign.
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


@contextmanager
def paper_figure(path: Path, width_inches: float, height_inches: float) -> Iterator[Figure]:
    """A figure to draw on, which is then saved in the format that the suffix of `path` names."""
    with style.context("default"), rc_context(_STYLE):
        figure, content = Figure((width_inches, height_inches)), BytesIO()
        yield figure
        figure.savefig(content, format=path.suffix[1:].lower(), bbox_inches="tight")
    write_atomically(path, content.getvalue())
