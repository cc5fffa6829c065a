"""From screens and images to the frames that an agent sees.

Every result is correctly rounded, and is the same on every CPU.
"""

from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rainbowx import _core
from rainbowx.errors import InputError
from rainbowx.system.scalars import frame_size

__all__ = ["ScreenReader", "pool_screens", "resize", "to_grey", "vector_path"]

Bytes = NDArray[np.uint8]
Size = int | tuple[int, int]

MAX_SIDE_PIXELS = 16_384
CACHE_LINE_BYTES = 64


def vector_path() -> str:
    """The instructions that preprocessing uses on this CPU: "avx2" or "portable"."""
    return _core.vector_path()


def resize(images: ArrayLike, size: Size = (84, 84), *, out: Bytes | None = None) -> Bytes:
    """Area resizing: each new pixel is the mean of the area that it covers.

    Args:
        images: uint8 [..., H, W].
        size: The new (height, width), or one number for a square.
        out: A contiguous array to fill.

    Returns:
        uint8 [..., height, width].
    """
    images = _as_bytes("images", images, 2)
    height, width = frame_size("size", size, MAX_SIDE_PIXELS)
    out = _output(out, (*images.shape[:-2], height, width), images)
    _resizer(*images.shape[-2:], height, width).resize(images, out)
    return out


def to_grey(images: ArrayLike, *, out: Bytes | None = None) -> Bytes:
    """Convert colour images to grey, uint8 [...], by the luma of BT.601.

    Args:
        images: uint8 [..., 3] for RGB, or [..., 4] for RGBA, whose alpha is ignored.
        out: A contiguous array to fill.
    """
    images = _as_bytes("images", images, 1)
    if images.shape[-1] not in (3, 4):
        raise InputError(f"images must have the shape [..., 3] or [..., 4], not {images.shape}.")
    out = _output(out, images.shape[:-1], images)
    _core.rgb_to_grey(images, images.shape[-1], out)
    return out


def pool_screens(
    first: ArrayLike,
    second: ArrayLike,
    palette: ArrayLike | None = None,
    size: Size = (84, 84),
    *,
    out: Bytes | None = None,
) -> Bytes:
    """Convert two screens to grey, take the maximum of each pixel, and resize by area.

    Args:
        first: One screen or several, uint8 [..., H, W].
        second: The screens that follow them, of the same shape.
        palette: uint8 [256], the grey level of each colour index; None if the screens are grey.
        size: The new (height, width), or one number for a square.
        out: A contiguous array to fill.

    Returns:
        uint8 [..., height, width].
    """
    first, second = _as_bytes("first", first, 2), _as_bytes("second", second, 2)
    if first.shape != second.shape:
        raise InputError(f"second must have first's shape {first.shape}, not {second.shape}.")
    if palette is None:
        return resize(np.maximum(first, second), size, out=out)
    greys = _as_bytes("palette", palette, 1)
    if greys.shape != (256,):
        raise InputError(f"palette must have the shape (256,), not {greys.shape}.")
    height, width = frame_size("size", size, MAX_SIDE_PIXELS)
    out = _output(out, (*first.shape[:-2], height, width), first, second)
    _resizer(*first.shape[-2:], height, width).pool(_palette(greys.tobytes()), first, second, out)
    return out


class ScreenReader(_core.ScreenReader):
    """Makes frames from the screens of an ``ale_py.ALEInterface`` that has loaded its game.

    Call `capture()` after each of a step's last two frames, and then `frame(out=None)`, which gives
    uint8 [height, width]. After a reset, call `restart()` in place of `capture()`.

    It takes screens as colour indices, which is far cheaper than taking them in grey, and works
    only on the parts that have changed. ALE does not expose its palette, so it is asked for a grey
    screen whenever a new colour turns up.

    Args:
        ale: The emulator.
        size: The (height, width) of a frame, or one number for a square.
    """

    def __init__(self, ale: Any, size: Size = (84, 84)) -> None:
        height, width = frame_size("size", size, MAX_SIDE_PIXELS)
        try:
            ale.getMinimalActionSet()  # Without a game this raises, where the screen's calls crash.
        except RuntimeError:
            raise InputError("The emulator has no game: call ale.loadROM first.") from None
        super().__init__(ale, _shared_screen(*ale.getScreenDims(), get_ident()), height, width)


@lru_cache(maxsize=16)
def _shared_screen(height: int, width: int, thread: int) -> Bytes:
    """One buffer for all of a thread's readers, so that it stays in the cache."""
    memory = np.empty(height * width + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + height * width].reshape(height, width)


@lru_cache(maxsize=64)
def _resizer(*sides: int) -> _core.Resizer:
    height, width, new_height, new_width = sides
    if not 1 <= min(sides) <= max(sides) <= MAX_SIDE_PIXELS:
        raise InputError(
            f"Cannot resize {height}×{width} to {new_height}×{new_width}: "
            f"every side must be from 1 to {MAX_SIDE_PIXELS} pixels."
        )
    return _core.Resizer(height, width, new_height, new_width)


@lru_cache(maxsize=16)
def _palette(greys: bytes) -> _core.Palette:
    palette = _core.Palette()
    palette.learn(np.arange(256, dtype=np.uint8), np.frombuffer(greys, np.uint8))
    return palette


def _as_bytes(name: str, values: ArrayLike, least_axes: int) -> Bytes:
    array = np.asarray(values)
    if array.ndim < least_axes:
        raise InputError(
            f"{name} must have {least_axes} or more axes, not the shape {array.shape}."
        )
    if array.dtype != np.uint8 and (
        array.dtype.kind not in "biu" or array.min(initial=0) < 0 or array.max(initial=0) > 255
    ):
        raise InputError(f"{name} must be uint8, or integers from 0 to 255, not {array.dtype}.")
    return np.ascontiguousarray(array, np.uint8)


def _output(out: Bytes | None, shape: tuple[int, ...], *inputs: Bytes) -> Bytes:
    if out is None:
        return np.empty(shape, np.uint8)
    array = np.asarray(out)
    fits = array.shape == shape and array.dtype == np.uint8
    if not (fits and (flags := array.flags).c_contiguous and flags.writeable):
        raise InputError(f"out must be a writable, contiguous uint8 array of the shape {shape}.")
    if any(np.may_share_memory(array, source) for source in inputs):
        raise InputError("out must not overlap the input.")
    return array
