"""Several arrays laid out in one buffer, so that they can be shared or copied as one."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]
"""The shape and dtype of each field, by name."""

# CUDA aligns its own allocations to this. It also keeps two fields out of one cache line.
ALIGNMENT_BYTES = 256


def packed_bytes(layout: Layout) -> int:
    """The size of a buffer that holds all the fields."""
    return sum(_padded_bytes(shape, dtype) for shape, dtype in layout.values())


def field_offsets(layout: Layout) -> dict[str, int]:
    """Where each field starts, in bytes. Each offset is a multiple of `ALIGNMENT_BYTES`."""
    offsets, offset = {}, 0
    for name, (shape, dtype) in layout.items():
        offsets[name] = offset
        offset += _padded_bytes(shape, dtype)
    return offsets


def unpack(layout: Layout, buffer: Any) -> dict[str, np.ndarray]:
    """Each field as a view of `buffer`, which has `packed_bytes` bytes or more.

    The views keep the buffer alive, and they are writable if it is.
    """
    offsets = field_offsets(layout)
    return {
        name: np.frombuffer(buffer, dtype, prod(shape), offsets[name]).reshape(shape)
        for name, (shape, dtype) in layout.items()
    }


def _padded_bytes(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    size = prod(shape) * np.dtype(dtype).itemsize
    return size + -size % ALIGNMENT_BYTES
