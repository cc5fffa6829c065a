"""How Gymnasium's observations become frames, and how its actions are numbered."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rainbowx import frames
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError

MAX_ACTIONS = 65_536
# An array that is not of bytes must be this large each way to be taken for an image.
MIN_IMAGE_SIDE = 16

Writer = Callable[[Any, np.ndarray], None]


def count_actions(space: Space) -> int:
    """The number of actions, counting each combination in a compound space as one."""
    count = math.prod(_component_sizes(space))
    if count > MAX_ACTIONS:
        raise InputError(f"{space} has {count:,} actions, and the limit is {MAX_ACTIONS:,}.")
    return count


def decode_action(space: Any, number: int) -> Any:
    """The member of `space` that has this number. The last component varies fastest."""
    if isinstance(space, spaces.Discrete):
        return int(space.start) + number
    digits = np.unravel_index(number, _component_sizes(space))
    if isinstance(space, spaces.Tuple):
        return tuple(map(decode_action, space.spaces, map(int, digits)))
    if isinstance(space, spaces.Dict):
        parts = map(decode_action, space.values(), map(int, digits))
        return dict(zip(space.keys(), parts, strict=True))
    return (np.reshape(digits, space.shape) + getattr(space, "start", 0)).astype(space.dtype)


def _component_sizes(space: Space) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    if isinstance(space, spaces.Tuple):
        return [count_actions(part) for part in space.spaces]
    if isinstance(space, spaces.Dict):
        return [count_actions(part) for part in space.values()]
    kind = "continuous" if isinstance(space, spaces.Box) else "not discrete"
    raise InputError(
        f"The environment's actions are {kind}: {space}. The DQN family needs discrete actions; "
        "gymnasium.wrappers.DiscretizeAction can divide a continuous range into some."
    )


class FrameConverter:
    """Turns a space's observations into frames: `write(observation, frame)` fills one."""

    def __init__(self, space: Space, settings: GymSettings) -> None:
        self._space: Any = space
        self._size, self._grey = settings.size, settings.grey
        image_options = settings.size is not None or settings.grey
        self.image = _is_image(space, image_options)
        self.write: Writer
        self.frame_shape: tuple[int, ...]
        if self.image:
            self._set_up_images()
        elif image_options:
            raise InputError(f"size and grey are for images, but the observations are {space}.")
        else:
            self._set_up_vectors()

    def _set_up_vectors(self) -> None:
        if not self._space.is_np_flattenable:
            raise InputError(f"The observations have no fixed size: {self._space}.")
        flat: Any = spaces.flatten_space(self._space)
        self.frame_shape = flat.shape
        self.dtype = np.dtype(
            np.float32 if flat.dtype.kind == "f" else np.uint8 if flat.dtype == bool else flat.dtype
        )
        already_flat = isinstance(self._space, spaces.Box) and len(self._space.shape) == 1
        self.write = self._copy if already_flat else self._flatten

    def _set_up_images(self) -> None:
        shape = self._space.shape
        self._channels_last = _has_channels_last(shape)
        *channels, height, width = (shape[2], *shape[:2]) if self._channels_last else shape
        self._grey &= channels not in ([], [1])
        if self._grey and channels not in ([3], [4]):
            raise InputError(f"grey needs RGB or RGBA images, not {channels[0]} channels.")
        if self._grey or channels == [1]:
            channels = []
        self.frame_shape = (*channels, *(self._size or (height, width)))
        self.dtype = np.dtype(np.float32 if self._space.dtype.kind == "f" else np.uint8)
        self.write = self._convert_image

    @staticmethod
    def _copy(observation: Any, frame: np.ndarray) -> None:
        frame[...] = observation

    def _flatten(self, observation: Any, frame: np.ndarray) -> None:
        frame[...] = spaces.flatten(self._space, observation)

    def _convert_image(self, observation: Any, frame: np.ndarray) -> None:
        image, is_bytes = np.asarray(observation, self.dtype), self.dtype == np.uint8
        if self._grey:
            pixels = image if self._channels_last else image.transpose(1, 2, 0)
            image = frames.to_grey(pixels) if is_bytes else pixels[..., :3] @ [0.299, 0.587, 0.114]
        elif self._channels_last:
            image = image.transpose(2, 0, 1)
        if self._size is not None and is_bytes:
            image = frames.resize(image, self._size)
        elif self._size is not None:
            rows, columns = map(_area_weights, image.shape[-2:], self._size)
            image = rows @ image @ columns.T
        frame[...] = image


def _is_image(space: Space, image_options: bool) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    in_range = bool(space.low.min() >= 0 and space.high.max() <= 255)
    if image_options:
        return in_range or space.dtype.kind == "f"
    if space.dtype == np.uint8 and space.high.min() == 255:
        return True
    sides = space.shape[:2] if _has_channels_last(space.shape) else space.shape[-2:]
    return in_range and min(sides) >= MIN_IMAGE_SIDE


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] <= shape[0]


@lru_cache(maxsize=16)
def _area_weights(inputs: int, outputs: int) -> np.ndarray:
    """[outputs, inputs]: the fraction of each output pixel that each input pixel covers."""
    edges = np.arange(outputs + 1)[:, None] * inputs / outputs
    return np.diff(np.clip(edges - np.arange(inputs), 0, 1), axis=0) * outputs / inputs
