"""One Gymnasium environment with discrete actions.

Gymnasium has no snapshots. So every episode is given a seed, its actions are recorded, and
restoring plays them again and checks that they led to the same frames and the same score.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from reprlib import repr as short
from typing import Any, Self
from zlib import crc32

import numpy as np

from rainbowx.envs.gymnasium.loading import Maker, find_maker
from rainbowx.envs.gymnasium.pictures import PictureConverter
from rainbowx.envs.gymnasium.spaces import describe_spaces
from rainbowx.envs.interface import Arrays, EnvFactory, ObservationSpec, StepResult, require_equal
from rainbowx.envs.settings import GymSettings
from rainbowx.envs.spaces import FLOAT32_MAX, MisfitError, as_numbers
from rainbowx.envs.workers.serial import close_env
from rainbowx.errors import InputError
from rainbowx.system.privacy import hide_secrets, require_unhidden, scrub

MAX_RECORD_STEPS = 1_000_000
DEFAULT_FRAMES_PER_SECOND = 30
MAX_REWARD = float(FLOAT32_MAX)
OLD_API = (
    "it follows the old Gym API. In Gymnasium's, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)


def gym_factory(settings: GymSettings, render: bool) -> EnvFactory:
    """Make the environment once, to check its arguments and to read its spaces."""
    require_unhidden({"env.kwargs": settings.kwargs})
    maker = find_maker(settings, render)
    try:
        env = maker()
    except Exception as error:
        # Gymnasium repeats the whole specification after a TypeError's own message.
        reason = str(error).partition(" was raised from the environment creator")[0]
        given = f" with {hide_secrets(settings.kwargs)}" if settings.kwargs else ""
        cause = f"{type(error).__name__}: {scrub(reason, settings.kwargs)}"
        raise InputError(f"Cannot make '{settings.id}'{given}: {cause}") from error
    try:
        spec = describe_spaces(env, settings)
        pace = env.metadata.get("render_fps") or DEFAULT_FRAMES_PER_SECOND
    finally:
        close_env(env, settings)
    return EnvFactory(settings, spec, float(pace), partial(SingleGymEnv, maker, settings, spec))


class SingleGymEnv:
    """A `SingleEnv` around the Gymnasium environment that `maker` returns."""

    lives = 0

    def __init__(self, maker: Maker, settings: GymSettings, spec: ObservationSpec) -> None:
        self._env = maker()
        own = self._spec = describe_spaces(self._env, settings)
        require_equal(spec.meaning(), own.meaning(), f"The copies of '{settings.id}' differ.")
        assert own.reader is not None and own.action_space is not None
        self._write, self._decode = own.reader.write, own.action_space.decode
        self._pictures = PictureConverter()
        self._actions = array("H")
        self._seed = self._digest = 0
        self.score, self.steps = 0.0, 0

    def reset(self, seed: int, frame: np.ndarray) -> None:
        try:
            result = self._env.reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise TypeError(f"{error}, so {OLD_API}") from error
            raise
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"its reset returned {short(result)}, so {OLD_API}")
        try:
            self._write(result[0], frame)
        except MisfitError as error:
            raise ValueError(f"its first observation{error}") from None
        del self._actions[:]
        self._seed, self._digest = seed, crc32(frame.data)
        self.score, self.steps = 0.0, 0

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[StepResult]:
        return map(cls._step, envs, actions, frames)

    def _step(self, action: int, frame: np.ndarray) -> StepResult:
        try:
            observation, reward, terminated, truncated, _ = self._env.step(self._decode(action))
            self._write(observation, frame)
        except MisfitError as error:
            raise ValueError(f"its observation{error}") from None
        except ValueError as error:
            # Gymnasium's own wrappers unpack the result too, so its length may never be seen here.
            if "(expected 5, got 4)" in str(error):
                raise TypeError(f"its step returned four values, so {OLD_API}") from error
            raise
        if type(reward) is not float:
            reward = float(_single(reward, "reward"))
        if not -MAX_REWARD <= reward <= MAX_REWARD:
            raise ValueError(f"its reward is {reward}, which is not a finite float32")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = terminated is not None and bool(_single(terminated, "terminated"))
            truncated = truncated is not None and bool(_single(truncated, "truncated"))
        if self.steps < MAX_RECORD_STEPS:
            self._actions.append(action)
        self._digest = crc32(frame.data, self._digest)
        self.score += reward
        self.steps += 1
        return reward, terminated, truncated, False

    def clear(self) -> None:
        """In Gymnasium, the seed of a reset already does this."""

    def state(self) -> Arrays:
        return {
            "actions": np.array(self._actions, np.int32),
            "counts": np.array([self._seed, self.steps, self._digest], np.int64),
            "score": np.array([self.score]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        seed, steps, digest = state["counts"].tolist()
        if steps != len(state["actions"]):
            return False
        frame = np.empty(self._spec.frame_shape, self._spec.dtype)
        self.reset(seed, frame)
        for action in state["actions"].tolist():
            _, terminated, truncated, _ = self._step(action, frame)
            if terminated or truncated:
                return False
        return self._digest == digest and self.score == state["score"][0]

    def render(self) -> np.ndarray | None:
        image: Any = self._env.render() if self._env.render_mode == "rgb_array" else None
        return None if image is None else self._pictures.convert(image)

    def close(self) -> None:
        self._env.close()


def _single(value: Any, name: str) -> Any:
    """A number, which may have come as the only element of an array or a tensor."""
    if isinstance(value, (int, float, np.number, np.bool_)):
        return value
    try:
        numbers = as_numbers(value)
    except MisfitError as error:
        raise ValueError(f"its {name}{error}") from None
    if numbers.size != 1:
        raise ValueError(f"its {name} is {short(value)}, not one number")
    return numbers.item()
