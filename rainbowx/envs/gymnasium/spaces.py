"""From an environment's Gymnasium spaces to their description. Here an image is told apart."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rainbowx.envs import spaces
from rainbowx.envs.interface import ObservationSpec
from rainbowx.envs.readers import ImageReader, Reader, VectorReader, channels_first
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError

MAX_ACTIONS = 65_536
MIN_GRID_SIDE = 4
"""A 3×3 convolution of anything smaller is a dense layer."""
MIN_IMAGE_SIDE = 16
"""The least for an array without bounds, since a small one is likelier to be a table."""
TABLE_ASPECT = 3
"""Floats this many times as long as they are wide are a table, such as days by features."""
MAX_BOUND = 2**16
"""A greater bound, such as that of the dtype, says nothing of the values that occur."""


def describe_spaces(env: Any, settings: GymSettings) -> ObservationSpec:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, gym.Space):
            kind = f"{type(space).__module__}.{type(space).__name__}"
            fault = f"has no {name}" if space is None else f"has a {kind} as its {name}"
            raise InputError(f"'{settings.id}' {fault}. Set it to one of gymnasium.spaces.")
    actions = _action_space(env.action_space)
    if actions.count > MAX_ACTIONS:
        raise InputError(f"{env.action_space} has too many actions: the limit is {MAX_ACTIONS:,}.")
    reader = _reader(env.observation_space, settings)
    image = isinstance(reader, ImageReader)
    return ObservationSpec(
        settings.history, reader.frame_shape, reader.dtype, actions.count, image, reader, actions
    )


def _action_space(space: Any) -> spaces.ActionSpace:
    if isinstance(space, gym.Discrete):
        return spaces.Discrete(int(space.n), int(space.start), np.dtype(space.dtype).name)
    if isinstance(space, gym.MultiDiscrete):
        return _multi_discrete(space, space.nvec, space.start)
    if isinstance(space, gym.MultiBinary):
        return _multi_discrete(space, np.full(space.shape, 2), np.zeros(space.shape, int))
    if isinstance(space, gym.Tuple):
        return spaces.Tuple(tuple(map(_action_space, space.spaces)))
    if isinstance(space, gym.Dict):
        return spaces.Dict(tuple(map(_action_space, space.values())), tuple(space.keys()))
    kind = "continuous" if isinstance(space, gym.Box) else "not discrete"
    raise InputError(
        f"The environment's actions are {kind}: {space}. The DQN family needs discrete actions; "
        "gymnasium.wrappers.DiscretizeAction can divide a continuous range into some."
    )


def _multi_discrete(space: Any, nvec: np.ndarray, start: np.ndarray) -> spaces.MultiDiscrete:
    sizes, starts = (tuple(array.ravel().tolist()) for array in (nvec, start))
    return spaces.MultiDiscrete(space.shape, sizes, starts, space.dtype.name)


def _observation_space(space: Any, name: str = "observation") -> spaces.Space:
    if isinstance(space, gym.Box | gym.MultiBinary):
        return _box(space)
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        return _action_space(space)
    if isinstance(space, gym.Text):
        return spaces.Text(space.max_length, "".join(space.character_list))
    if isinstance(space, gym.Dict | gym.Tuple | gym.OneOf):
        named = space.spaces if isinstance(space, gym.Dict) else dict(enumerate(space.spaces))
        parts = tuple(_observation_space(part, f"{name}[{key!r}]") for key, part in named.items())
        if not parts:
            raise InputError(f"The {name} is empty: {space}.")
        if isinstance(space, gym.Dict):
            return spaces.Dict(parts, tuple(named))
        return spaces.Tuple(parts) if isinstance(space, gym.Tuple) else spaces.OneOf(parts)
    raise InputError(
        f"The {name} has no fixed size in numbers: it is a {type(space).__name__}. Convert it or "
        "leave it out with a wrapper, such as TransformObservation or FilterObservation."
    )


def _box(space: Any) -> spaces.Box:
    return spaces.Box(tuple(map(int, space.shape)), space.dtype.name)


def _reader(space: Any, settings: GymSettings) -> Reader:
    described, layout = _observation_space(space), settings.layout
    if not described.width:
        raise InputError(f"The observation is empty: {space}.")
    reader = None
    if isinstance(described, spaces.Box) and layout != "vector":
        choose = _version_1_image if layout == "version-1" else _image
        reader = choose(space, settings)
    if reader is not None:
        return reader
    if settings.size or settings.grey:
        raise InputError(f"size and grey are for images, but the observations are {space}.")
    if layout.startswith("channels"):
        raise InputError(f"The layout {layout} needs a Box of 2 to 4 axes, not {space}.")
    return VectorReader(described)


def _image(space: Any, settings: GymSettings) -> ImageReader | None:
    shape, layout = space.shape, settings.layout
    if not 2 <= len(shape) <= 4:
        return None
    last = len(shape) > 2 and (_guess_last(*shape[-3:]) if layout == "auto" else "last" in layout)
    low, high = (space.low, space.high) if isinstance(space, gym.Box) else _binary_bounds(shape)
    least, most = float(low.min()), float(high.max())
    bounds = (least, most) if 0 < max(-least, most) <= MAX_BOUND else None
    *_, channels, height, width = (1, *channels_first(shape, last))
    short, long = sorted((height, width))
    # Symbols and colours are laid out in space, however long the board or the picture is.
    may_be_long = bounds is not None and (space.dtype.kind != "f" or channels == 3)
    axes = (-3, -2) if last else (-2, -1)
    is_grid = (
        short >= (MIN_GRID_SIDE if bounds else MIN_IMAGE_SIDE)
        and (may_be_long or long < TABLE_ASPECT * short)
        and all((bound.min(axes) == bound.max(axes)).all() for bound in (low, high))
    )
    averaged = settings.size is not None or settings.grey
    if not (layout != "auto" or averaged or is_grid or _has_byte_pixels(space)):
        return None
    # The mean of a few small integers, rounded to a byte, would lose most of what they say.
    in_bytes = least >= 0 and (most == 255 if averaged else most <= 255)
    as_bytes = space.dtype.kind != "f" and in_bytes
    return _image_reader(space, last, as_bytes, bounds, settings)


def _binary_bounds(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(shape), np.ones(shape)


def _guess_last(first: int, middle: int, last: int) -> bool:
    """Two equal neighbours are a square's sides. Otherwise the shorter end holds the channels."""
    if (first == middle) != (middle == last) and middle >= MIN_GRID_SIDE:
        return first == middle
    return last <= first


def _has_byte_pixels(space: Any) -> bool:
    return isinstance(space, gym.Box) and space.dtype == np.uint8 and space.high.min() == 255


def _version_1_image(space: Any, settings: GymSettings) -> ImageReader | None:
    """The rule that runs with a config of version 1 were trained under."""
    shape = space.shape
    if not isinstance(space, gym.Box) or len(shape) not in (2, 3):
        return None
    last, is_float = len(shape) == 3 and shape[2] <= shape[0], space.dtype.kind == "f"
    in_range = space.low.min() >= 0 and space.high.max() <= 255
    if settings.size is not None or settings.grey:
        is_image = in_range or is_float
    else:
        is_large = min(channels_first(shape, last)[-2:]) >= 16
        is_image = _has_byte_pixels(space) or (in_range and is_large)
    # It took all floats to be of unit size, and all integers to be bytes.
    bounds = (0.0, 1.0 if is_float else 255.0)
    return _image_reader(space, last, not is_float, bounds, settings) if is_image else None


def _image_reader(
    space: Any,
    last: bool,
    as_bytes: bool,
    bounds: tuple[float, float] | None,
    settings: GymSettings,
) -> ImageReader:
    channels = (1, *channels_first(space.shape, last))[-3]
    grey = settings.grey and channels != 1
    if grey and channels not in (3, 4):
        raise InputError(f"grey needs RGB or RGBA images, not {channels} channels.")
    return ImageReader(_box(space), bool(last), bool(as_bytes), bounds, settings.size, grey)
