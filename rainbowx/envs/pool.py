"""The environments as the trainer sees them."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rainbowx.envs.interface import Arrays, ObservationSpec
from rainbowx.envs.settings import AtariSettings, EnvSettings
from rainbowx.envs.workers.buffers import PAGES, RESET, SKIP
from rainbowx.envs.workers.parallel import ParallelEnvs, env_factory, seed_state
from rainbowx.envs.workers.serial import Episode
from rainbowx.errors import InputError, RunError
from rainbowx.system.scalars import whole_number

__all__ = ["EnvPool", "Episode", "ObservationSpec", "Step", "probe"]

STATE_VERSION = 1
MAX_LATER_STEPS = 1024
"""A pool takes its environments' states again after this many steps, to keep a restore short."""


class Step(NamedTuple):
    """One step of every environment. The arrays are valid until the next `send`.

    Args:
        obs: [count, history, *frame_shape], the observations that the actions were chosen from.
        next_obs: The observations after the step. Where an episode ended, it is the final one.
        reward: float32 [count], clipped as the settings say.
        terminated: bool [count]. Under `life_terminal`, a lost life sets it too.
        truncated: bool [count].
        games: The episodes that ended, in the order of their environments.
    """

    obs: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    games: list[Episode]


def probe(settings: EnvSettings) -> ObservationSpec:
    """What a pool would observe. Raises InputError if the environment cannot be made.

    Args:
        settings: The environment.
    """
    return env_factory(settings).spec


def remembers_episodes(settings: EnvSettings, steps: int) -> bool:
    """Whether an episode may depend on earlier ones, by a trial of up to `steps` steps."""
    if isinstance(settings, AtariSettings):
        return False
    envs = ParallelEnvs(settings, 1, 0, autoreset=False)
    with closing(envs):
        return any(envs.call("remembers_episodes", [steps]))


class EnvPool:
    """`count` copies of an environment that step together, and reset themselves.

    Results depend on the settings, the seed and the actions, and not on `workers`.

    Args:
        settings: The environment, as `AtariSettings` or `GymSettings`.
        count: The number of copies.
        seed: Entropy for NumPy's SeedSequence.
        workers: Processes to step them in, or 0 for this one.
        render: Make a Gymnasium environment able to render. An Atari game always is.
        autoreset: If False, an environment whose episode has ended must wait for `reset`.

    Attributes:
        obs: [count, history, *frame_shape], the stacks to act on now. Do not write to it.
        frames_per_second: The steps a second that play back at the natural pace.
        unfinished_actions: Those of a step that is under way or has failed, or None. They are kept
            only after `state` or `restore` has been called.
        lost_attributes: The attributes of a Gymnasium environment and its wrappers that the last
            `restore` may not have brought back.
    """

    def __init__(
        self,
        settings: EnvSettings,
        count: int,
        seed: int | Sequence[int],
        workers: int = 0,
        render: bool = False,
        autoreset: bool = True,
    ) -> None:
        seed_state(seed)  # A wrong seed is refused before any worker starts.
        self.settings = settings
        self._envs = ParallelEnvs(settings, count, workers, autoreset, render, seed)
        self.count = self._envs.count
        self.spec = self._envs.factory.spec
        self.frames_per_second = self._envs.factory.frames_per_second
        self._buffers = self._envs.buffers
        self._pages = list(self._buffers.stacks)
        self._page, self._stepping = 0, False
        self.obs: np.ndarray = self._pages[0]
        # Environments that have failed cannot be asked for their state, but an earlier state and
        # the actions since then are as good.
        self._states: list[Arrays] = []
        self._later_actions: list[np.ndarray] = []
        self.unfinished_actions: np.ndarray | None = None
        self.lost_attributes: list[str] = []
        self._envs.call("seed", [seed_state(seed, env) for env in range(self.count)])
        self.reset()

    def reset(self) -> None:
        """Start a new episode in every environment."""
        self._require_idle("reset")
        self._reset(np.ones(self.count, bool))

    def send(self, actions: ArrayLike, active: ArrayLike | None = None) -> None:
        """Start a step. Workers carry it out while the caller does something else.

        Args:
            actions: One for each environment.
            active: bool [count], the environments to step. The others wait, with no reward.
        """
        self._require_idle("send")
        checked = self._envs.check_actions(actions, self.count)
        if active is not None:
            mask = np.asarray(active)
            if mask.shape != (self.count,) or mask.dtype != bool:
                raise InputError(f"active must be {self.count} booleans, not {mask!r}.")
            checked = np.where(mask, checked.astype(np.int64), SKIP)
        self._start(checked)

    def receive(self) -> Step:
        """Finish the step that `send` started."""
        if not self._stepping:
            raise RunError("receive() needs a send() before it.")
        buffers, episodes = self._buffers, self._envs.receive(self._envs.groups)
        self._stepping = False
        if self.unfinished_actions is not None:
            self._later_actions.append(self.unfinished_actions)
            self.unfinished_actions = None
        obs, next_obs = self.obs, self._next_page()
        if episodes:
            self._next_page()[...] = next_obs
            for episode in episodes:
                self.obs[episode.env] = buffers.reset_frames[episode.env]
        return Step(obs, next_obs, buffers.reward, buffers.terminated, buffers.truncated, episodes)

    @property
    def closed(self) -> bool:
        """Whether it was closed, by `close` or by a failure."""
        return not self._envs.groups

    def state(self) -> Arrays:
        """Everything that `restore` needs, as numeric arrays. Taking it changes nothing.

        Once a state has been taken or restored, it works even after a failure has closed the pool.
        It then gives the state after the last step that finished.
        """
        if not (self.closed and self._states):
            self._require_idle("state")
            self._take_states()
        state = {"obs": self.obs.copy(), "identity": self._identity()}
        if self._later_actions:
            state["later_actions"] = np.array(self._later_actions)
        for env, arrays in enumerate(self._states):
            state.update({f"{env}.{name}": array for name, array in arrays.items()})
        state["format"] = np.array([STATE_VERSION, _checksum(state)], np.int64)
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> list[int]:
        """Carry on from a saved state.

        Args:
            state: What `state()` returned, in a pool with the same settings and count.

        Returns:
            The environments that could not be restored, and so have begun a new episode.
        """
        self._require_idle("restore")
        arrays = {name: np.asarray(array) for name, array in state.items()}
        if arrays.pop("format", np.zeros(0)).tolist() != [STATE_VERSION, _checksum(arrays)]:
            raise InputError("The environments' saved state is damaged, or of another version.")
        same_settings, same_emulator = arrays.pop("identity") == self._identity()
        obs, later_actions = arrays.pop("obs"), arrays.pop("later_actions", ())
        if not same_settings or (obs.shape, obs.dtype) != (self.obs.shape, self.obs.dtype):
            raise InputError("The saved state is of other environments, or another number of them.")
        states: list[Arrays] = [{} for _ in range(self.count)]
        for key, array in arrays.items():
            env, _, name = key.partition(".")
            states[int(env)][name] = array
        self._states = []
        if same_emulator:
            restored = self._envs.call("restore", states)
            self.lost_attributes = sorted(set(self._envs.call("lost")))
        else:  # Another release of the emulator might misread the snapshots.
            self._envs.call("seed", [seed_state(_checksum(state)) for state in states])
            restored = [False] * self.count
        failed = np.logical_not(restored)
        if len(later_actions):
            for actions in later_actions:
                self._start(np.where(failed, SKIP, actions))
                self.receive()
            newest = zip(self.obs[:, -1], obs[:, -1], strict=True)
            failed |= [ours.tobytes() != saved.tobytes() for ours, saved in newest]
        self.obs[...] = obs
        self._reset(failed)
        self._take_states()
        return np.flatnonzero(failed).tolist()

    def render(self, index: int = 0) -> np.ndarray:
        """An image of one environment as it is now, RGB uint8 [H, W, 3].

        Args:
            index: The environment.
        """
        self._require_idle("render")
        return self._envs.render([whole_number("index", index, 0, self.count - 1)])[0]

    def close(self) -> None:
        """End the workers and close the environments. It may be called more than once."""
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, actions: np.ndarray) -> None:
        self._buffers.actions[:] = actions
        if self._states:
            self.unfinished_actions = self._buffers.actions.copy()
            if len(self._later_actions) >= MAX_LATER_STEPS:
                self._take_states()
        for group in self._envs.groups:
            self._envs.send(group, "step", self._page, (self._page + 1) % PAGES)
        self._stepping = True

    def _take_states(self) -> None:
        self._states, self._later_actions = self._envs.call("state"), []

    def _reset(self, mask: np.ndarray) -> None:
        self._start(np.where(mask, RESET, SKIP))
        self.receive()

    def _next_page(self) -> np.ndarray:
        self._page = (self._page + 1) % PAGES
        self.obs = self._pages[self._page]
        return self.obs

    def _require_idle(self, method: str) -> None:
        self._envs.check_open()
        if self._stepping:
            raise RunError(f"{method}() cannot come between send() and receive().")

    def _identity(self) -> np.ndarray:
        """Digests of what the environments are, and of the emulator's version."""
        if isinstance(self.settings, AtariSettings):
            names = (repr(self.settings), version("ale-py"))
        else:
            names = (self.settings.id, "")
        return np.array([zlib.crc32(name.encode()) for name in names], np.int64)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        label = f"{name} {array.dtype} {array.shape}".encode()
        checksum = zlib.crc32(label + array.tobytes(), checksum)
    return checksum
