"""The environments as the trainer sees them."""

import zlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rainbowx.envs.interface import Arrays, ObservationSpec
from rainbowx.envs.settings import AtariSettings, EnvSettings
from rainbowx.envs.workers.board import PAGES, RESET, STAND
from rainbowx.envs.workers.fleet import Fleet, find_recipe, seed_stream
from rainbowx.envs.workers.shard import Game
from rainbowx.errors import InputError, RunError

__all__ = ["EnvPool", "Game", "ObservationSpec", "Step", "probe"]

STATE_VERSION = 1


class Step(NamedTuple):
    """One step of every environment. The arrays are valid until the next `send`.

    Attributes:
        obs: [count, history, *frame_shape], what the actions were chosen from.
        next_obs: The same shape: what the step led to, an episode's final observation included.
        reward: float32 [count], clipped as the settings say.
        terminated: bool [count]. Under `life_terminal`, a lost life sets it too.
        truncated: bool [count].
        games: The whole games that ended, in the order of their environments.
    """

    obs: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    games: list[Game]


def probe(settings: EnvSettings) -> ObservationSpec:
    """What a pool with these settings would observe. Raises InputError if they are wrong."""
    return find_recipe(settings).spec


class EnvPool:
    """`count` copies of an environment that step together, and reset themselves.

    Results depend on the settings, the seed and the actions, and not on `workers`.

    Args:
        seed: Entropy for NumPy's SeedSequence.
        workers: Processes to step them in, or 0 for this one.
        render: Whether a Gymnasium environment is made ready to draw. Atari always is.

    Attributes:
        obs: [count, history, *frame_shape], the stacks to act on now. Do not write to it.
        frames_per_second: The steps a second that play back at the natural pace.
    """

    def __init__(
        self,
        settings: EnvSettings,
        count: int,
        seed: int | Sequence[int],
        workers: int = 0,
        render: bool = False,
    ) -> None:
        seed_stream(seed)
        self.settings = settings
        self._fleet = Fleet(settings, count, workers, render, autoreset=True)
        self.count = self._fleet.count
        self.spec = self._fleet.recipe.spec
        self.frames_per_second = self._fleet.recipe.frames_per_second
        self._board = self._fleet.board
        self._pages = list(self._board.stacks)
        self._page, self._stepping = 0, False
        self.obs: np.ndarray = self._pages[0]
        self._fleet.each("seed", [seed_stream(seed, env) for env in range(self.count)])
        self._reset(np.ones(self.count, bool))

    def send(self, actions: ArrayLike, active: ArrayLike | None = None) -> None:
        """Start a step. Workers carry it out while the caller does something else.

        Args:
            actions: [count].
            active: bool [count]. The others stand still, with no reward and no flag.
        """
        self._require_idle("send")
        orders = self._fleet.check_actions(actions, self.count)
        if active is not None:
            mask = np.asarray(active)
            if mask.shape != (self.count,) or mask.dtype != bool:
                raise InputError(f"active must be {self.count} booleans, not {mask!r}.")
            orders = np.where(mask, orders.astype(np.int64), STAND)
        self._start(orders)

    def receive(self) -> Step:
        """Finish the step that `send` started."""
        if not self._stepping:
            raise RunError("receive() needs a send() before it.")
        fleet, board, games = self._fleet, self._board, []
        fleet.check_open()
        for runner in fleet.runners:
            games += fleet.result(runner)
        self._stepping = False
        obs, next_obs = self.obs, self._turn_page()
        if games:
            self._turn_page()[...] = next_obs
            for game in games:
                self.obs[game.env] = board.first_frames[game.env]
        return Step(obs, next_obs, board.reward, board.terminated, board.truncated, games)

    def state(self) -> Arrays:
        """Everything that `restore` needs, as numeric arrays. Taking it changes nothing."""
        self._require_idle("state")
        state = {"obs": self.obs.copy(), "identity": self._identity()}
        for env, arrays in enumerate(self._fleet.each("state")):
            state.update({f"{env}.{name}": array for name, array in arrays.items()})
        state["format"] = np.array([STATE_VERSION, _checksum(state)], np.int64)
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> list[int]:
        """Carry on from a state of a pool with the same settings and count.

        Returns:
            The environments that could not be restored, and so have begun a new episode.
        """
        self._require_idle("restore")
        arrays = {name: np.asarray(array) for name, array in state.items()}
        if arrays.pop("format", np.zeros(0)).tolist() != [STATE_VERSION, _checksum(arrays)]:
            raise InputError("The environments' saved state is damaged, or of another version.")
        saved, ours = arrays.pop("identity"), self._identity()
        obs = arrays.pop("obs")
        if saved[0] != ours[0] or (obs.shape, obs.dtype) != (self.obs.shape, self.obs.dtype):
            raise InputError("The saved state is of other environments, or another number of them.")
        states: list[Arrays] = [{} for _ in range(self.count)]
        for key, array in arrays.items():
            env, _, name = key.partition(".")
            states[int(env)][name] = array
        if saved[1] == ours[1]:
            restored = self._fleet.each("restore", states)
        else:  # Another release of the emulator might misread the snapshots.
            self._fleet.each("seed", [seed_stream(_checksum(state)) for state in states])
            restored = [False] * self.count
        self.obs[...] = obs
        failed = np.logical_not(restored)
        self._reset(failed)
        return np.flatnonzero(failed).tolist()

    def render(self, index: int = 0) -> np.ndarray:
        """A picture of one environment as it is now: RGB uint8 [H, W, 3]."""
        self._require_idle("render")
        return self._fleet.render(index)

    def close(self) -> None:
        """End the workers and close the environments. It may be called more than once."""
        self._fleet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, orders: np.ndarray) -> None:
        self._board.orders[:] = orders
        for runner in self._fleet.runners:
            self._fleet.post(runner, "step", self._page, (self._page + 1) % PAGES)
        self._stepping = True

    def _reset(self, mask: np.ndarray) -> None:
        self._start(np.where(mask, RESET, STAND))
        self.receive()

    def _turn_page(self) -> np.ndarray:
        self._page = (self._page + 1) % PAGES
        self.obs = self._pages[self._page]
        return self.obs

    def _require_idle(self, method: str) -> None:
        self._fleet.check_open()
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
