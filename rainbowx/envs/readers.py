"""How an environment's observation becomes a frame: as a vector, or as an image."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from math import hypot, prod
from typing import Any

import numpy as np

from rainbowx import frames
from rainbowx.envs import spaces

MOST_LISTED_NUMBERS = 64
"""Up to this size, Python checks a vector faster than NumPy does."""
LUMA = (0.299, 0.587, 0.114)

_FLOAT32_MAX = float(spaces.FLOAT32_MAX)


@dataclass(frozen=True)
class VectorReader:
    """Flattens an observation into [D]."""

    space: spaces.Space

    def __str__(self) -> str:
        return f"{self.space} as a vector of {self.space.width}"

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (self.space.width,)

    @property
    def dtype(self) -> np.dtype:
        own = np.dtype(self.space.dtype)
        return np.dtype({"f": np.float32, "b": np.uint8}.get(own.kind, own))

    @cached_property
    def _listed(self) -> tuple[tuple[int, ...], np.dtype] | None:
        space = self.space
        is_short = isinstance(space, spaces.Box) and space.width <= MOST_LISTED_NUMBERS
        return (self.frame_shape, np.dtype(space.dtype)) if is_short else None

    def write(self, observation: Any, frame: np.ndarray) -> None:
        """Fill `frame`, or raise a `MisfitError`."""
        # The usual case, which must be cheap beside a step of CartPole. A NaN fails the last test.
        if (
            type(observation) is np.ndarray
            and (observation.shape, observation.dtype) == self._listed
            and hypot(*observation.tolist()) <= _FLOAT32_MAX
        ):
            frame[...] = observation
        else:
            self.space.flatten(observation, frame)


@dataclass(frozen=True)
class ImageReader:
    """Turns an image, a grid or a stack of them into [C, H, W], or [H, W] if C is 1.

    Args:
        space: Its shape is [H, W], or three axes, or a stack of those three.
        channels_last: Whether the three axes are [H, W, C] rather than [C, H, W].
        as_bytes: Whether frames are uint8 rather than float32.
        bounds: The least and the greatest value, if they are known.
        size: The height and width to resize to.
        grey: Whether RGB or RGBA becomes grey.
    """

    space: spaces.Box
    channels_last: bool
    as_bytes: bool
    bounds: tuple[float, float] | None
    size: tuple[int, int] | None = None
    grey: bool = False

    def __str__(self) -> str:
        *planes, height, width = self.frame_shape
        steps = [f"{self.space} as an image of {height}×{width}"]
        steps += [f"{planes[0]} channels"] if planes else []
        if len(self.space.shape) > 2:
            steps[-1] += f" (channels {'last' if self.channels_last else 'first'})"
        steps += ["made grey"] * self.grey + ["resized"] * (self.size is not None)
        return ", ".join(steps)

    @cached_property
    def frame_shape(self) -> tuple[int, ...]:
        *planes, height, width = channels_first(self.space.shape, self.channels_last)
        channels = prod(planes[:-1] if self.grey else planes)
        return (*[channels] * (channels != 1), *(self.size or (height, width)))

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.as_bytes else np.float32)

    def write(self, observation: Any, frame: np.ndarray) -> None:
        """Fill `frame`, or raise a `MisfitError`."""
        image = self.space.check(observation)
        if self.as_bytes:
            spaces.require_fit(image, self.dtype, f"the bounds of {self.space}")
        image = image.astype(self.dtype, copy=False)
        if self.grey:
            pixels = image if self.channels_last else np.moveaxis(image, -3, -1)
            image = frames.to_grey(pixels) if self.as_bytes else pixels[..., :3] @ LUMA
        elif self.channels_last:
            image = image.swapaxes(-1, -2).swapaxes(-2, -3)
        if self.size is not None and self.as_bytes:
            image = frames.resize(image, self.size)
        elif self.size is not None:
            rows, columns = map(_area_weights, image.shape[-2:], self.size)
            image = rows @ image @ columns.T
        frame[...] = image.reshape(frame.shape)


Reader = VectorReader | ImageReader


def channels_first(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    """An image's shape, with its height and width at the end."""
    return (*shape[:-3], shape[-1], *shape[-3:-1]) if channels_last else shape


def to_json(reader: Reader) -> dict[str, Any]:
    values = {field.name: getattr(reader, field.name) for field in fields(reader)}
    kind = "image" if isinstance(reader, ImageReader) else "vector"
    return {"kind": kind, **values, "space": spaces.to_json(reader.space)}


def from_json(stored: Mapping[str, Any]) -> Reader:
    values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    values["space"] = spaces.from_json(values["space"])
    return (ImageReader if values.pop("kind") == "image" else VectorReader)(**values)


@lru_cache(maxsize=16)
def _area_weights(inputs: int, outputs: int) -> np.ndarray:
    """[outputs, inputs]: the fraction of each output pixel that each input pixel covers."""
    edges = np.arange(outputs + 1)[:, None] * inputs / outputs
    return np.diff(np.clip(edges - np.arange(inputs), 0, 1), axis=0) * outputs / inputs
