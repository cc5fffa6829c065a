"""What an environment is, as plain values that are checked when they are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

from rainbowx.envs.atari.games import resolve_game
from rainbowx.errors import InputError
from rainbowx.system.scalars import is_number, whole_number

RewardClip = float | Literal["sign"] | None

MAX_SIDE_PIXELS = 4096
MAX_HISTORY = 1024
MAX_FRAME_SKIP = 1024
MAX_NOOPS = 100_000


@dataclass(frozen=True)
class AtariSettings:
    """An Atari game and its protocol.

    Attributes:
        game: Any usual spelling; it is kept as the ROM's id.
        frame_skip: Emulator frames a step.
        history: Frames in an observation.
        size: (height, width) of a frame.
        noop_max: A game starts with 1 to this many frames of no-op; 0 for none.
        sticky: The chance, at each emulator frame, that the last action is held.
        life_terminal: Whether a lost life is reported as `terminated`. The game carries on.
        fire_on_reset: Whether a game starts with a step of FIRE, if it has that action.
        reward_clip: A bound on the size of a step's reward, "sign", or None.
        max_frames: Emulator frames after which a game is truncated, or None.
        full_action_set: All 18 actions, in place of the game's minimal set.
        mode, difficulty: The game's variant; None is its default.
    """

    game: str
    frame_skip: int = 4
    history: int = 4
    size: tuple[int, int] = (84, 84)
    noop_max: int = 30
    sticky: float = 0.0
    life_terminal: bool = False
    fire_on_reset: bool = False
    reward_clip: RewardClip = None
    max_frames: int | None = 108_000
    full_action_set: bool = False
    mode: int | None = None
    difficulty: int | None = None

    def __post_init__(self) -> None:
        if not is_number(self.sticky) or not 0 <= self.sticky < 1:
            raise InputError(f"sticky must be a probability below 1, not {self.sticky!r}.")
        _store(
            self,
            game=resolve_game(self.game),
            frame_skip=whole_number("frame_skip", self.frame_skip, 1, MAX_FRAME_SKIP),
            history=whole_number("history", self.history, 1, MAX_HISTORY),
            size=frame_size(self.size),
            noop_max=whole_number("noop_max", self.noop_max, 0, MAX_NOOPS),
            sticky=float(self.sticky),
            life_terminal=_flag("life_terminal", self.life_terminal),
            fire_on_reset=_flag("fire_on_reset", self.fire_on_reset),
            reward_clip=_reward_clip(self.reward_clip),
            max_frames=_optional_number("max_frames", self.max_frames, 1),
            full_action_set=_flag("full_action_set", self.full_action_set),
            mode=_optional_number("mode", self.mode, 0),
            difficulty=_optional_number("difficulty", self.difficulty, 0),
        )
        opening_frames = self.noop_max + self.fire_on_reset * self.frame_skip
        if self.max_frames is not None and self.max_frames <= opening_frames:
            raise InputError(
                f"max_frames is {self.max_frames}, which leaves nothing to play after the "
                f"{opening_frames} frames that noop_max and fire_on_reset may take."
            )


@dataclass(frozen=True)
class GymSettings:
    """A Gymnasium environment with discrete actions.

    Attributes:
        id: A Gymnasium id, ``module:function`` or Gymnasium's ``module:Id``.
        kwargs: Keyword arguments for the environment.
        history: Frames in an observation.
        size: (height, width) to resize images to, or None.
        grey: Whether colour images are made grey.
        reward_clip: A bound on the size of a step's reward, "sign", or None.
        max_steps: Steps after which an episode is truncated. It replaces the registered limit.
    """

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    history: int = 1
    size: tuple[int, int] | None = None
    grey: bool = False
    reward_clip: RewardClip = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise InputError(f"id must be a name such as 'CartPole-v1', not {self.id!r}.")
        if not isinstance(self.kwargs, Mapping) or not all(isinstance(k, str) for k in self.kwargs):
            raise InputError(f"kwargs must map names to values, not {self.kwargs!r}.")
        _store(
            self,
            id=self.id.strip(),
            kwargs=dict(self.kwargs),
            history=whole_number("history", self.history, 1, MAX_HISTORY),
            size=None if self.size is None else frame_size(self.size),
            grey=_flag("grey", self.grey),
            reward_clip=_reward_clip(self.reward_clip),
            max_steps=_optional_number("max_steps", self.max_steps, 1),
        )


EnvSettings = AtariSettings | GymSettings


def frame_size(size: Any) -> tuple[int, int]:
    """(height, width) from a pair, or from one number for a square."""
    try:
        height, width = (size, size) if isinstance(size, Integral) else size
    except (TypeError, ValueError):
        raise InputError(f"size must be (height, width), not {size!r}.") from None
    return (
        whole_number("size's height", height, 1, MAX_SIDE_PIXELS),
        whole_number("size's width", width, 1, MAX_SIDE_PIXELS),
    )


def _optional_number(name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole_number(name, value, least)


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def _reward_clip(value: Any) -> RewardClip:
    if value is None or value == "sign":
        return value
    if not is_number(value) or value <= 0:
        raise InputError(f"reward_clip must be a positive bound, 'sign' or None, not {value!r}.")
    return float(value)


def _store(settings: EnvSettings, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(settings, name, value)
