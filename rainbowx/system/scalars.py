"""Checks of numbers given as arguments. Settings use them, so they avoid NumPy's slow import."""

import math
from numbers import Integral, Real
from typing import Any

from rainbowx.errors import InputError

_INT64_MAX = 2**63 - 1


def is_number(value: Any) -> bool:
    real = isinstance(value, Real) and not isinstance(value, bool)
    return real and abs(value) < math.inf


def whole_number(name: str, value: Any, least: int = 1, most: int = _INT64_MAX) -> int:
    """An int from any number that is one, such as ``1e6``, or an error that names its range."""
    if not (is_number(value) and value == int(value) and least <= int(value) <= most):
        top = "2**63 - 1" if most == _INT64_MAX else most
        raise InputError(f"{name} must be a whole number from {least} to {top}, not {value!r}.")
    return int(value)


def frame_size(name: str, size: Any, most: int) -> tuple[int, int]:
    """(height, width) from a pair, or from one number for a square."""
    try:
        height, width = (size, size) if isinstance(size, Integral) else size
        return whole_number(name, height, 1, most), whole_number(name, width, 1, most)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be (height, width), each from 1 to {most}, not {size!r}."
        ) from None
