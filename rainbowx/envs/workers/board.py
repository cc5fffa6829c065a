"""The arrays through which orders reach environments and their results come back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rainbowx.envs.interface import ObservationSpec
from rainbowx.frames import CACHE_LINE_BYTES

# An order is an action, or one of these.
STAND, RESET = -1, -2

PAGES = 3


class Board:
    """Views of one block of memory, which may be shared between processes.

    Attributes:
        stacks: [PAGES, count, history, *frame_shape]. A step reads a page and writes a page.
        first_frames: [count, *frame_shape]: how the next episode began, where one just ended.
        first_lives: [count], likewise.
        orders, reward, terminated, truncated, life_lost, lives: [count].
    """

    stacks: np.ndarray
    first_frames: np.ndarray
    first_lives: np.ndarray
    orders: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    lives: np.ndarray

    def __init__(self, spec: ObservationSpec, count: int, allocate: Callable[[int], Any]) -> None:
        """`allocate` takes a number of bytes, and returns a writable buffer that long."""
        layout: dict[str, tuple[tuple[int, ...], Any]] = {
            "stacks": ((PAGES, count, spec.history, *spec.frame_shape), spec.dtype),
            "first_frames": ((count, *spec.frame_shape), spec.dtype),
            "first_lives": ((count,), np.int32),
            "orders": ((count,), np.int64),
            "reward": ((count,), np.float32),
            "terminated": ((count,), np.bool_),
            "truncated": ((count,), np.bool_),
            "life_lost": ((count,), np.bool_),
            "lives": ((count,), np.int32),
        }
        offsets = [0]
        for shape, dtype in layout.values():
            lines = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / CACHE_LINE_BYTES)
            offsets.append(offsets[-1] + lines * CACHE_LINE_BYTES)
        memory = allocate(offsets.pop())
        for (name, (shape, dtype)), offset in zip(layout.items(), offsets, strict=True):
            # frombuffer holds on to the memory, so an array that outlives its pool stays valid.
            setattr(
                self, name, np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
            )
