"""One Gymnasium environment with discrete actions.

Gymnasium has no snapshots. So every episode is given a seed, its actions are recorded, and
restoring plays them again and checks that they led to the same frames and the same score.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import isfinite
from typing import Any, Self
from zlib import crc32

import gymnasium
import numpy as np

from rainbowx.envs.gymnasium.loading import Maker, find_maker
from rainbowx.envs.gymnasium.spaces import FrameConverter, count_actions, decode_action
from rainbowx.envs.interface import Arrays, EnvFactory, ObservationSpec, StepResult
from rainbowx.envs.settings import GymSettings
from rainbowx.envs.workers.serial import close_env
from rainbowx.errors import InputError
from rainbowx.system.privacy import hide_secrets, require_unhidden, scrub

MAX_RECORD_STEPS = 1_000_000
DEFAULT_FRAMES_PER_SECOND = 30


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
        actions = count_actions(env.action_space)
        converter = FrameConverter(env.observation_space, settings)
        pace = env.metadata.get("render_fps") or DEFAULT_FRAMES_PER_SECOND
    finally:
        close_env(env, settings)
    shape, dtype = converter.frame_shape, converter.dtype
    spec = ObservationSpec(settings.history, shape, dtype, actions, converter.image)
    return EnvFactory(settings, spec, float(pace), partial(SingleGymEnv, maker, settings))


class SingleGymEnv:
    """A `SingleEnv` around the Gymnasium environment that `maker` returns."""

    lives = 0

    def __init__(self, maker: Maker, settings: GymSettings) -> None:
        env = self._env = maker()
        self._converter = FrameConverter(env.observation_space, settings)
        self._write = self._converter.write
        space = self._action_space = env.action_space
        self._first_action = (
            int(space.start) if isinstance(space, gymnasium.spaces.Discrete) else None
        )
        self._actions = array("H")
        self._seed = self._digest = 0
        self.score, self.steps = 0.0, 0

    def reset(self, seed: int, frame: np.ndarray) -> None:
        observation, _ = self._env.reset(seed=seed)
        # NumPy would broadcast some wrong shapes into the frame silently.
        space = self._env.observation_space
        if isinstance(space, gymnasium.spaces.Box) and np.size(observation) != space.low.size:
            raise ValueError(
                f"its observation has the shape {np.shape(observation)}, not {space.shape}"
            )
        self._write(observation, frame)
        del self._actions[:]
        self._seed, self._digest = seed, crc32(frame.data)
        self.score, self.steps = 0.0, 0

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[StepResult]:
        return map(cls._step, envs, actions, frames)

    def _step(self, action: int, frame: np.ndarray) -> StepResult:
        first = self._first_action
        env_action = decode_action(self._action_space, action) if first is None else first + action
        observation, raw_reward, terminated, truncated, _ = self._env.step(env_action)
        reward = float(raw_reward)
        if not isfinite(reward):
            raise ValueError(f"its reward is {reward}")
        self._write(observation, frame)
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
        frame = np.empty(self._converter.frame_shape, self._converter.dtype)
        self.reset(seed, frame)
        for action in state["actions"].tolist():
            _, terminated, truncated, _ = self._step(action, frame)
            if terminated or truncated:
                return False
        return self._digest == digest and self.score == state["score"][0]

    def render(self) -> np.ndarray | None:
        image: Any = self._env.render() if self._env.render_mode == "rgb_array" else None
        return np.ascontiguousarray(image[..., :3], np.uint8) if np.ndim(image) == 3 else None

    def close(self) -> None:
        self._env.close()
