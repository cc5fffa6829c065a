"""One Gymnasium environment with discrete actions.

Gymnasium has no snapshots. So every episode is given a seed, its actions are recorded, and
restoring plays them again and checks that they led to the same frames and the same score. If the
environment turns out to keep state between episodes, the earlier ones are played again too.

Each copy has its own state of `np.random` and `random`, which each episode's seed seeds.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from reprlib import repr as short
from time import monotonic
from typing import Any, Self
from zlib import crc32

import numpy as np
from gymnasium.wrappers import TimeLimit

from rainbowx.envs.gymnasium.attributes import attribute_digests, differing_attributes, layers
from rainbowx.envs.gymnasium.loading import Maker, find_maker
from rainbowx.envs.gymnasium.pictures import PictureConverter
from rainbowx.envs.gymnasium.spaces import describe_spaces
from rainbowx.envs.interface import (
    Arrays,
    EnvFactory,
    ObservationSpec,
    StepResult,
    damaged_state,
    require_equal,
)
from rainbowx.envs.settings import GymSettings
from rainbowx.envs.spaces import FLOAT32_MAX, MisfitError, as_numbers
from rainbowx.envs.workers.serial import close_env
from rainbowx.errors import InputError
from rainbowx.system.generators import Generators, forked_generators, seed_generators
from rainbowx.system.privacy import hide_secrets, require_unhidden, scrub

MAX_RECORD_STEPS = 1_000_000
MAX_PAST_BYTES = 1 << 20
"""The record of earlier episodes is dropped at this size, which is about 500,000 steps."""
MAX_PAST_SECONDS = 15.0
"""Earlier episodes are not played again if that would take longer."""
DEFAULT_FRAMES_PER_SECOND = 30
Past = tuple[array, array]
"""The seed, the length and the digest of each earlier episode, and all their actions."""
MAX_REWARD = float(FLOAT32_MAX)
OLD_API = (
    "it follows the old Gym API. In Gymnasium's, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)


@forked_generators(0)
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
        limits = [each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit)]
    finally:
        close_env(env, settings)
    make = partial(SingleGymEnv, maker, settings, spec)
    return EnvFactory(settings, spec, float(pace), make, min(limits, default=None))


class SingleGymEnv:
    """A `SingleEnv` around the Gymnasium environment that `maker` returns."""

    lives = 0
    lost: Sequence[str] = ()

    def __init__(
        self, maker: Maker, settings: GymSettings, spec: ObservationSpec, seed: int
    ) -> None:
        self._maker, self._settings, self._spec = maker, settings, spec
        self._pictures = PictureConverter()
        self._make(seed)

    def _make(self, seed: int) -> None:
        self._generators = Generators.seeded(seed)
        with self._generators:
            self._env = self._maker()
        own = describe_spaces(self._env, self._settings)
        lead = f"The copies of '{self._settings.id}' differ."
        require_equal(self._spec.meaning(), own.meaning(), lead)
        assert own.reader is not None and own.action_space is not None
        self._write, self._decode = own.reader.write, own.action_space.decode
        self._actions = array("H")
        self._made_with, self._seed, self._digest = seed, -1, 0
        self._past: Past | None = array("I"), array("H")
        self.score, self.steps = 0.0, 0

    def reset(self, seed: int, frame: np.ndarray) -> None:
        if self._past and self._seed >= 0:
            episodes, actions = self._past
            episodes.extend((self._seed, len(self._actions), self._digest))
            actions.extend(self._actions)
            if 4 * len(episodes) + 2 * len(actions) > MAX_PAST_BYTES:
                self._past = None
        try:
            with self._generators:
                seed_generators(seed)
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
        results, found = [], Generators()
        try:
            for env, action, frame in zip(envs, actions, frames, strict=True):
                env._generators.install()
                results.append(env._step(action, frame))
                env._generators.keep()
        finally:
            found.install()
        return results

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
        digests = [(key, digest) for key, (_, digest) in attribute_digests(self._env).items()]
        state: Arrays = {
            "actions": np.array(self._actions, np.int32),
            "counts": np.array([self._seed, self.steps, self._digest], np.int64),
            "score": np.array([self.score]),
            "attributes": np.array(digests, np.int64).reshape(-1, 2),
            "made_with": np.array([self._made_with], np.int64),
        }
        if self._past:
            state["past_episodes"] = np.array(self._past[0], np.uint32).reshape(-1, 3)
            state["past_actions"] = np.array(self._past[1], np.uint16)
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        _check_state(state, self._spec.actions)
        # Release 0.1.0 recorded only the current episode.
        digests = dict(state["attributes"].tolist()) if "attributes" in state else {}
        restored, has_past = self._replay_current(state), "past_episodes" in state
        is_whole = False
        if has_past and (not restored or differing_attributes(self._env, digests)):
            close_env(self._env, self._settings)
            self._make(int(state["made_with"][0]))
            is_whole = self._replay_past(state["past_episodes"], state["past_actions"])
            restored = self._replay_current(state)
        differing = differing_attributes(self._env, digests)
        self.lost = [name for name, surely in differing.items() if surely or not is_whole]
        self._past = None
        if has_past and restored and (is_whole or not self.lost):
            self._made_with = int(state["made_with"][0])
            episodes, actions = state["past_episodes"].ravel(), state["past_actions"]
            self._past = array("I", episodes.tolist()), array("H", actions.tolist())
        return restored

    def _replay_current(self, state: Mapping[str, np.ndarray]) -> bool:
        seed, steps, digest = state["counts"].tolist()
        if steps != len(state["actions"]) or self._play(seed, state["actions"].tolist()):
            return False
        return self._digest == digest and self.score == state["score"][0]

    def _replay_past(self, episodes: np.ndarray, actions: np.ndarray) -> bool:
        began, played = monotonic(), 0
        for seed, steps, digest in episodes.tolist():
            self._play(seed, actions[played : played + steps].tolist())
            played += steps
            # The pace is judged once it has been measured for a tenth of the time allowed.
            allowed = MAX_PAST_SECONDS * max(0.1, played / max(len(actions), 1))
            if self._digest != digest or (played < len(actions) and monotonic() - began > allowed):
                return False
        return True

    def _play(self, seed: int, actions: Iterable[int]) -> bool:
        """Start an episode and take these actions. Returns whether it ended."""
        frame = np.empty(self._spec.frame_shape, self._spec.dtype)
        self.reset(seed, frame)
        with self._generators:
            return any(any(self._step(action, frame)[1:3]) for action in actions)

    def remembers_episodes(self, steps: int) -> bool:
        self._play(0, ())
        digests = {key: digest for key, (_, digest) in attribute_digests(self._env).items()}
        self._play(0, ())
        if differing_attributes(self._env, digests):
            return True
        # It may also move on when an episode ends, or keep its place where no attribute shows it.
        actions = np.random.default_rng(0).integers(self._spec.actions, size=steps).tolist()
        return len({(self._play(0, actions), self._digest, self.score) for _ in range(2)}) > 1

    def render(self) -> np.ndarray | None:
        if self._env.render_mode != "rgb_array":
            return None
        with forked_generators(self.steps):
            image: Any = self._env.render()
        return None if image is None else self._pictures.convert(image)

    def close(self) -> None:
        self._env.close()


def _check_state(state: Mapping[str, np.ndarray], actions: int) -> None:
    """Otherwise a record that `state` could not have given would be blamed on the environment."""
    # Each array's dtype, shape and range. A side of -1 may have any length.
    layouts: dict[str, tuple[str, tuple[int, ...], float, float]] = {
        "actions": ("i4", (-1,), 0, actions),
        "counts": ("i8", (3,), 0, 2**63),
        "score": ("f8", (1,), -np.inf, np.inf),
    }
    if state.keys() - layouts.keys() - {"stream"}:  # Release 0.1.0 recorded none of the rest.
        layouts |= {"attributes": ("i8", (-1, 2), -1, 2**32), "made_with": ("i8", (1,), 0, 2**32)}
    if state.keys() & {"past_episodes", "past_actions"}:
        layouts["past_episodes"] = ("u4", (-1, 3), 0, 2**32)
        layouts["past_actions"] = ("u2", (-1,), 0, actions)
    for name, (dtype, shape, low, high) in layouts.items():
        array = state.get(name, np.array(None))
        fits = array.dtype == dtype and array.ndim == len(shape)
        fits = fits and all(side in (-1, n) for side, n in zip(shape, array.shape, strict=True))
        if not (fits and all(low <= value < high for value in _extremes(array))):
            raise damaged_state(name)
    if state["counts"][0] >= 2**32:
        raise damaged_state("a seed")


def _extremes(array: np.ndarray) -> list[float]:
    return [array.min().item(), array.max().item()] if array.size else []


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
