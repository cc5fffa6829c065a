"""The settings of an environment, each declared once with its default, check and description.

`rainbowx.config.run` builds the config's `env` section from these classes. They are plain
dataclasses so that a worker process, which receives one, does not have to import pydantic.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import partial
from math import inf
from typing import Any, Literal, get_args

from rainbowx.envs.atari.games import resolve_game
from rainbowx.errors import InputError
from rainbowx.system.scalars import frame_size, is_number, whole_number

__all__ = ["AtariSettings", "GymSettings"]

Layout = Literal["auto", "vector", "channels-first", "channels-last", "version-1"]
Check = Callable[[str, Any], Any]
"""Takes a setting's name and value. Returns the value in its standard form, or raises."""


def check_setting(setting: Field, name: str, value: Any) -> Any:
    """The standard form of a setting's value. An InputError calls the setting `name`."""
    if value is None and type(None) in get_args(setting.type):
        return None
    return setting.metadata["check"](name, value)


def _setting(check: Check, **default: Any) -> Any:
    return field(metadata={"check": check}, **default)


def _check_all(settings: "EnvSettings") -> None:
    for setting in fields(settings):
        value = check_setting(setting, setting.name, getattr(settings, setting.name))
        object.__setattr__(settings, setting.name, value)


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def _probability(name: str, value: Any) -> float:
    if not is_number(value) or not 0 <= value < 1:
        raise InputError(f"{name} must be a probability below 1, not {value!r}.")
    return float(value)


def _reward_clip(name: str, value: Any) -> float | str:
    if value != "sign" and not (is_number(value) and value > 0):
        raise InputError(f"{name} must be a positive bound, 'sign' or None, not {value!r}.")
    # Python's integers have no largest value, so one may be too large for a float.
    return value if value == "sign" else inf if value > sys.float_info.max else float(value)


def _env_id(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} must be a name such as 'CartPole-v1', not {value!r}.")
    return value.strip()


def _layout(name: str, value: Any) -> str:
    if value not in get_args(Layout):
        raise InputError(f"{name} must be one of {', '.join(get_args(Layout))}, not {value!r}.")
    return value


def _keywords(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InputError(f"{name} must map names to values.")
    return dict(value)


_frame_count = partial(whole_number, most=1024)
_frame_size = partial(frame_size, most=4096)


@dataclass(frozen=True)
class AtariSettings:
    """An Atari game and its protocol.

    Args:
        game: A name that `rainbowx games` lists, or another usual spelling such as `MsPacman`.
        frame_skip: Emulator frames in a step.
        history: Frames stacked in an observation.
        size: The height and width of a frame, or one number for a square.
        noop_max: An episode starts with 1 to this many frames of no-op. 0 turns that off.
        sticky: The probability, at each emulator frame, that the previous action is repeated.
        life_terminal: Report a lost life as `terminated`. The episode and its score carry on.
        fire_on_reset: Start each episode with a step of FIRE, if the game has that action.
        reward_clip: Clip each reward to this size, or to its `sign`. Scores are never clipped.
        max_frames: Emulator frames after which an episode is truncated, or none for no limit.
        full_action_set: Use all 18 actions instead of the game's minimal set.
        mode: The game's mode, or none for its default.
        difficulty: The game's difficulty, or none for its default.
    """

    # A checkpoint holds a digest of this class's repr, so the names and their order are stored.
    game: str = _setting(lambda _, game: resolve_game(game))
    frame_skip: int = _setting(_frame_count, default=4)
    history: int = _setting(_frame_count, default=4)
    size: tuple[int, int] = _setting(_frame_size, default=(84, 84))
    noop_max: int = _setting(partial(whole_number, least=0, most=100_000), default=30)
    sticky: float = _setting(_probability, default=0.0)
    life_terminal: bool = _setting(_flag, default=False)
    fire_on_reset: bool = _setting(_flag, default=False)
    reward_clip: float | Literal["sign"] | None = _setting(_reward_clip, default=None)
    max_frames: int | None = _setting(whole_number, default=108_000)
    full_action_set: bool = _setting(_flag, default=False)
    mode: int | None = _setting(partial(whole_number, least=0), default=None)
    difficulty: int | None = _setting(partial(whole_number, least=0), default=None)

    def __post_init__(self) -> None:
        _check_all(self)
        opening_frames = self.noop_max + self.fire_on_reset * self.frame_skip
        if self.max_frames is not None and self.max_frames <= opening_frames:
            raise InputError(
                f"max_frames is {self.max_frames}, which leaves nothing to play after the "
                f"{opening_frames} frames that noop_max and fire_on_reset may take."
            )


@dataclass(frozen=True)
class GymSettings:
    """A Gymnasium environment with discrete actions.

    Args:
        id: A Gymnasium id, `module:function`, or Gymnasium's `module:Id`.
        kwargs: Keyword arguments for the environment.
        history: Frames stacked in an observation.
        size: The height and width to resize images to, or none to keep their size.
        grey: Convert colour images to grey.
        reward_clip: Clip each reward to this size, or to its `sign`. Scores are never clipped.
        max_steps: Steps after which an episode is truncated. It replaces the registered limit.
        layout: Whether observations are read as vectors or as images, and where an image's channels
            are. `auto` goes by the space. `version-1` is the rule of runs with that config version.
    """

    id: str = _setting(_env_id)
    kwargs: Mapping[str, Any] = _setting(_keywords, default_factory=dict)
    history: int = _setting(_frame_count, default=1)
    size: tuple[int, int] | None = _setting(_frame_size, default=None)
    grey: bool = _setting(_flag, default=False)
    reward_clip: float | Literal["sign"] | None = _setting(_reward_clip, default=None)
    max_steps: int | None = _setting(whole_number, default=None)
    layout: Layout = _setting(_layout, default="auto")  # noqa: RUF009

    def __post_init__(self) -> None:
        _check_all(self)


EnvSettings = AtariSettings | GymSettings
