"""Values that change over a run, as functions of the time since their start."""

from math import exp


def linear(time: float, start: float, end: float, span: float) -> float:
    """A straight line from `start` to `end` over `span`, then `end`."""
    return end if time >= span else start + (end - start) * time / span


def exponential(time: float, start: float, end: float, span: float) -> float:
    """Approaches `end`, closing all but 1/e of the gap in each `span`."""
    return end + (start - end) * exp(-time / span)


def geometric(time: float, start: float, end: float, span: float, factor: float) -> float:
    """Shrinks by `factor` in each `span`, down to `end`."""
    return max(end, start * factor ** (time / span))
