"""The environments that one process steps, one after another."""

import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from rainbowx.envs.interface import Arrays, EnvFactory, SingleEnv, damaged_state
from rainbowx.envs.settings import AtariSettings, EnvSettings
from rainbowx.envs.workers.buffers import RESET, SKIP, StepBuffers
from rainbowx.errors import InputError, RunError
from rainbowx.system.privacy import scrub


class Episode(NamedTuple):
    """A finished episode. On Atari it lasts until the last life is lost.

    Args:
        env: The index of its environment.
        score: Its return, without clipping or discounting.
        steps: Its length.
    """

    env: int
    score: float
    steps: int


class SerialEnvs:
    """The environments numbered by `indices`, which fill those rows of `buffers`.

    Its methods are called by name, through `send` and `receive`, so that a `Worker` can take its
    place. The first call is `open`. With `autoreset`, an episode's end starts the next at once.
    """

    def __init__(
        self, factory: EnvFactory, buffers: StepBuffers, indices: range, autoreset: bool
    ) -> None:
        self.indices, self.rows = indices, slice(indices.start, indices.stop)
        self._factory, self._buffers, self._autoreset = factory, buffers, autoreset
        settings = factory.settings
        self._reward_clip = settings.reward_clip
        self._life_terminal = isinstance(settings, AtariSettings) and settings.life_terminal
        self._envs: list[SingleEnv] = []
        self._seed_states = [0] * len(indices)
        self._actions = buffers.actions[self.rows]
        self._pages = list(buffers.stacks[:, self.rows])
        self._newest_frames = [list(page[:, -1]) for page in self._pages]
        self._page_bytes = [page.reshape(-1).view(np.uint8).data for page in self._pages]
        self._shift_bytes = buffers.reset_frames[0].nbytes if factory.spec.history > 1 else 0
        # A memoryview sets one element in half of NumPy's time.
        results = ("reward", "terminated", "truncated", "life_lost", "lives")
        self._results = [getattr(buffers, name)[self.rows].data for name in results]

    def send(self, method: str, *arguments: Any) -> None:
        """Note a call. The work is done in `receive`."""
        self._call = (method, arguments)

    def receive(self) -> Any:
        method, arguments = self._call
        try:
            return getattr(self, method)(*arguments)
        except InputError:
            raise
        except Exception as error:
            raise describe_failure(error, self._factory.settings) from error

    def open(self, seed_states: Sequence[int]) -> None:
        self._envs.extend(self._factory.make(state >> 33) for state in seed_states)

    def seed(self, seed_states: Sequence[int | None]) -> None:
        """Restart the generator of each environment's episode seeds, except where None is given."""
        for i, seed_state in enumerate(seed_states):
            if seed_state is not None:
                self._seed_states[i] = seed_state
                self._envs[i].clear()

    def step(self, source: int, target: int) -> list[Episode]:
        """Play the actions, from the stacks on the page `source` to the page `target`."""
        rewards, terminals, truncations, lost_lives, lives = self._results
        clip, life_terminal = self._reward_clip, self._life_terminal
        envs, frames, actions = self._envs, self._newest_frames[target], self._actions.tolist()
        stepping: Sequence[int] = range(len(envs))
        if min(actions) >= 0:
            self._shift_stacks(source, target)
        else:
            self._skip_or_reset(actions, source, target)
            stepping = [i for i in stepping if actions[i] >= 0]
            envs = [envs[i] for i in stepping]
            frames, actions = [frames[i] for i in stepping], [actions[i] for i in stepping]
        episodes = []
        results = self._envs[0].step_all(envs, actions, frames)
        for i, env, result in zip(stepping, envs, results, strict=True):
            reward, terminated, truncated, lost = result
            if clip and reward:
                reward = _clipped(reward, clip)
            rewards[i], truncations[i], lost_lives[i], lives[i] = reward, truncated, lost, env.lives
            terminals[i] = terminated or (lost and life_terminal)
            if terminated or truncated:
                index = self.indices[i]
                episodes.append(Episode(index, env.score, env.steps))
                if self._autoreset:
                    env.reset(self._next_seed(i), self._buffers.reset_frames[index])
                    self._buffers.reset_lives[index] = env.lives
        return episodes

    def state(self) -> list[Arrays]:
        return [
            {**env.state(), "stream": np.array([seed_state], np.uint64).view(np.int64)}
            for env, seed_state in zip(self._envs, self._seed_states, strict=True)
        ]

    def restore(self, states: Sequence[Mapping[str, np.ndarray]]) -> list[bool]:
        """Whether each environment was restored. One that was not must be reset."""
        streams = [state.get("stream", np.zeros(0)) for state in states]
        if any((stream.shape, stream.dtype) != ((1,), np.int64) for stream in streams):
            raise damaged_state("stream")
        self.seed([int(stream.view(np.uint64)[0]) for stream in streams])
        return [env.restore(state) for env, state in zip(self._envs, states, strict=True)]

    def remembers_episodes(self, steps: Sequence[int]) -> list[bool]:
        return [env.remembers_episodes(n) for env, n in zip(self._envs, steps, strict=True)]

    def lost(self) -> list[str]:
        return [name for env in self._envs for name in env.lost]

    def render(self, wanted: Sequence[bool]) -> list[np.ndarray | None]:
        return [env.render() for env, chosen in zip(self._envs, wanted, strict=True) if chosen]

    def close(self) -> None:
        with ExitStack() as stack:
            while self._envs:
                stack.callback(close_env, self._envs.pop(), self._factory.settings)

    def _shift_stacks(self, source: int, target: int) -> None:
        """Drop every stack's oldest frame in one copy. The newest frames must then be written."""
        if shift := self._shift_bytes:
            self._page_bytes[target][:-shift] = self._page_bytes[source][shift:]

    def _skip_or_reset(self, actions: list[int], source: int, target: int) -> None:
        """Shift the stacks, and deal with the environments that were given SKIP or RESET."""
        skipped = np.equal(actions, SKIP)
        kept = self._pages[source][skipped]
        self._shift_stacks(source, target)
        self._pages[target][skipped] = kept
        for i, action in enumerate(actions):
            env, frame = self._envs[i], self._newest_frames[target][i]
            if action == RESET:
                env.reset(self._next_seed(i), frame)
                self._pages[target][i] = frame
            if action < 0:
                for results, value in zip(self._results, (0, 0, 0, 0, env.lives), strict=True):
                    results[i] = value

    def _next_seed(self, i: int) -> int:
        # Knuth's 64-bit congruential generator. Any library accepts its top 31 bits as a seed.
        state = (self._seed_states[i] * 6364136223846793005 + 1442695040888963407) % 2**64
        self._seed_states[i] = state
        return state >> 33


def close_env(env: Any, settings: EnvSettings) -> None:
    """A failure to close becomes a RunError, unless it would hide the error that led here."""
    unwinding = sys.exception()
    try:
        env.close()
    except Exception as error:
        if unwinding is None:
            raise describe_failure(error, settings) from error


def describe_failure(error: Exception, settings: EnvSettings | None = None) -> RunError:
    """An environment's exception as one of ours, with the place where it was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename}, line {frame.lineno}"
    message = scrub(str(error), getattr(settings, "kwargs", {}))
    return RunError(f"An environment failed with {type(error).__name__}: {message} ({place}).")


def _clipped(reward: float, clip: float | str) -> float:
    if isinstance(clip, str):
        return 1.0 if reward > 0 else -1.0
    return max(-clip, min(clip, reward))
