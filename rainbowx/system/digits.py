"""Scores as text."""

from collections.abc import Sequence
from math import floor, isfinite, log10


def format_score(score: float, least_decimals: int = 1) -> str:
    """At least three significant digits, however small the rewards are."""
    if not score or not isfinite(score):
        return f"{score:z.{least_decimals}f}"
    if abs(score) < 1e-4:
        return f"{score:.2e}"
    return f"{score:,.{max(least_decimals, 2 - floor(log10(abs(score))))}f}"


def describe_truncation(lengths: Sequence[int]) -> str:
    """How many episodes a limit cut short, and where."""
    where = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
    return f"{len(lengths):,} cut short at {where} steps"
