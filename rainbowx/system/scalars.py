"""Checks of single numbers. Settings use them, so they do without NumPy's slow import."""

import math
from numbers import Real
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
