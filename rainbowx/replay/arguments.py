"""Turns what people pass into the arrays that the compiled core takes, or says what is wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BOOL, INT64, FLOAT64 = np.dtype("bool"), np.dtype("int64"), np.dtype("float64")


def numeric(name: str, value: Any, kinds: str = "biuf") -> NDArray[Any]:
    """An array from a scalar, a list, an array or a CPU tensor, whose dtype is one of `kinds`."""
    if type(value) is not np.ndarray:
        try:
            if hasattr(value, "detach"):
                # NumPy has no bfloat16.
                value = (value.float() if "bfloat" in str(value.dtype) else value).detach()
            value = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot be read as an array: {error}") from None
    if value.dtype.kind not in kinds:
        expected = "real numbers" if "b" in kinds else "integers"
        raise ValueError(f"{name} has dtype {value.dtype}; expected {expected}")
    return value


def floats(name: str, value: Any) -> NDArray[np.float64]:
    return _packed(numeric(name, value), FLOAT64)


def integers(name: str, value: Any, kinds: str = "iuf") -> NDArray[np.int64]:
    """Booleans are refused unless `kinds` has "b", so that a mask is not taken for indices."""
    return _exactly(name, numeric(name, value, kinds), INT64, "whole numbers")


def flags(name: str, value: Any) -> NDArray[np.bool_]:
    return _exactly(name, numeric(name, value), BOOL, "booleans, or 0 and 1")


def frames(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array of `dtype`, if the conversion cannot change a value."""
    array = numeric(name, value, "biufc")
    if array.dtype == dtype or np.can_cast(array.dtype, dtype):
        return _packed(array, dtype)
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if hasattr(value, "dtype") or array.dtype.kind == "c":
        raise ValueError(
            f"{name} has dtype {array.dtype}; expected {dtype}, or one that fits in it"
        )
    # Python's numbers have no dtype, so they are judged by their values.
    if dtype.kind in "fc":
        return _packed(array, dtype)
    return _exactly(name, array, dtype, f"values that fit {dtype}")


def _packed(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return array.astype(dtype, "C", copy=not array.flags.aligned)


def _exactly(name: str, array: NDArray[Any], dtype: np.dtype[Any], expected: str) -> NDArray[Any]:
    if array.dtype is dtype or np.can_cast(array.dtype, dtype):
        return _packed(array, dtype)
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype, "C")
    if (changed := np.flatnonzero(converted != array)).size:
        raise ValueError(f"{name}[{changed[0]}] is {array.flat[changed[0]]}; expected {expected}")
    return converted
