"""Atari as a Gymnasium vector environment."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self, cast

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from rainbowx.envs.settings import AtariSettings
from rainbowx.envs.workers.board import RESET, STAND
from rainbowx.envs.workers.fleet import Fleet, Runner, seed_stream
from rainbowx.envs.workers.runners import WorkerRunner, first_finished
from rainbowx.errors import InputError, RunError, did_you_mean

Info = dict[str, Any]
Transition = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]


class AtariVectorEnv(VectorEnv):
    """Copies of an Atari game, preprocessed and stacked.

    Observations are uint8 [num_envs, history, height, width]. Every array that is returned is the
    caller's to keep. `info` has ``lives`` and ``life_lost``, and under same-step autoreset
    ``final_obs`` and ``final_info`` when an episode ends.

    Args:
        game: ``ms_pacman``, ``MsPacman`` or ``ALE/MsPacman-v5``. It chooses only the game.
        workers: Processes to step the games in, or 0 for this one. Results do not depend on it.
        autoreset_mode: A `gymnasium.vector.AutoresetMode`, or its value or name.
        render_mode: "rgb_array" or None.
        **settings: Any of `rainbowx.envs.settings.AtariSettings`: frame_skip=4, history=4,
            size=(84, 84), noop_max=30, sticky=0.0, life_terminal=False, fire_on_reset=False,
            reward_clip=None, max_frames=108_000, full_action_set=False, mode, difficulty.
    """

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        workers: int = 0,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        known = [field.name for field in fields(AtariSettings)]
        for name in settings.keys() - known:
            hint = did_you_mean(name, known) or f" The settings are {', '.join(known[1:])}."
            raise InputError(f"Unknown setting '{name}'.{hint}")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.settings = AtariSettings(game, **settings)
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.render_mode = render_mode
        self._same_step = self.autoreset_mode == AutoresetMode.SAME_STEP
        self._fleet = Fleet(self.settings, num_envs, workers, False, autoreset=self._same_step)
        self.num_envs = self._fleet.count
        spec = self._fleet.recipe.spec
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": self._fleet.recipe.frames_per_second,
        }
        self.single_observation_space = Box(0, 255, (spec.history, *spec.frame_shape), np.uint8)
        self.single_action_space = Discrete(spec.actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._ids = np.arange(self.num_envs)
        self._stacks = self._fleet.board.stacks[0]
        self._every = np.ones(self.num_envs, bool)
        self._games: list[int] = []  # The environments whose game ended in the latest results.
        self._busy: dict[Runner, np.ndarray] = {}  # With the ids that each was sent, oldest first.
        self._started = False
        # For an episode that has ended but not been reset: RESET, or STAND if the game goes on.
        self._restarts = np.zeros(self.num_envs, np.int64)
        self._fleet.each("seed", [seed_stream(None) for _ in self._ids])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Start new games.

        Args:
            seed: One for each environment, or an integer s for s, s + 1 and so on.
            options: ``{"reset_mask": bool [num_envs]}`` resets only those environments.
        """
        mask = self._reset_mask(options or {})
        seeds = self._seeds(seed)
        streams = [
            seed_stream(own) if chosen and own is not None else None
            for own, chosen in zip(seeds, mask, strict=True)
        ]
        if mask.all():
            self._finish(list(self._busy))
        self._require_idle("A reset")
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        self._fleet.each("seed", streams)
        orders = np.where(mask, RESET, STAND)
        if options:  # A masked reset after a lost life is the caller's autoreset: play on.
            orders[(self._restarts == STAND) & [stream is None for stream in streams]] = STAND
        self._restarts[mask] = 0
        self._start(orders, self._ids)
        self._finish(list(self._busy))
        self._started = True
        lives = self._fleet.board.lives.copy()
        return self._stacks.copy(), _info(lives, np.zeros(self.num_envs, bool), mask)

    def step(self, actions: ArrayLike) -> Transition:
        """Returns observations, float32 rewards, terminated, truncated and info."""
        self.send(actions)
        return self.step_wait()

    def step_async(self, actions: ArrayLike) -> None:
        """Start a step of every environment; `step_wait` finishes it."""
        self.send(actions)

    def step_wait(self) -> Transition:
        """Wait for every environment that has been sent an action."""
        return self._transition(self._finish(self._waiting("step_wait")))

    def send(self, actions: ArrayLike, env_ids: ArrayLike | None = None) -> None:
        """Start a step of some environments, usually those that `recv` has just returned."""
        if not self._started:
            raise ResetNeeded("Call reset() before the first step.")
        ids = self._ids if env_ids is None else self._check_ids(env_ids)
        orders = self._fleet.check_actions(actions, len(ids))
        if not self._same_step and (restarts := self._restarts[ids]).any():
            if self.autoreset_mode == AutoresetMode.DISABLED:
                raise ResetNeeded(f"Environments {ids[restarts < 0]} have ended: reset them.")
            orders = np.where(restarts, restarts, orders.astype(np.int64))
        self._start(orders, ids)
        if not self._same_step:
            self._restarts[ids] = 0

    def recv(self) -> Transition:
        """Wait only for the first worker to finish. ``info["env_id"]`` names the rows."""
        runners = self._waiting("recv")
        if len(runners) > 1:
            runners = [first_finished(cast(list[WorkerRunner], runners))]
        ids = self._finish(runners)
        transition = self._transition(ids)
        transition[-1].update(env_id=ids.copy(), _env_id=np.ones(len(ids), bool))
        return transition

    def render(self) -> tuple[np.ndarray, ...]:
        """Each game's screen, as RGB uint8 [H, W, 3]."""
        self._require_idle("Rendering")
        return tuple(self._fleet.render(index) for index in range(self.num_envs))

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_fleet"):  # Gymnasium may close an object whose arguments were refused.
            self._fleet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, orders: np.ndarray, ids: np.ndarray) -> None:
        fleet = self._fleet
        fleet.check_open()
        if ids is self._ids:
            self._require_idle("A step")
            shares = dict.fromkeys(fleet.runners, ids)
            fleet.board.orders[:] = orders
        else:
            shares = {runner: ids for runner in fleet.runners if np.isin(ids, runner.indices).any()}
            if shares.keys() & self._busy:
                raise RunError(f"Some of {ids} are in a worker that is still taking a step.")
            for runner in shares:
                fleet.board.orders[runner.indices] = STAND
            fleet.board.orders[ids] = orders
        for runner in shares:
            fleet.post(runner, "step", 0, 0)
        self._busy.update(shares)

    def _finish(self, runners: list[Runner]) -> np.ndarray:
        """Wait for these runners. Returns those of their ids that were sent an order, sorted."""
        self._games = [game.env for runner in runners for game in self._fleet.result(runner)]
        sent = [self._busy.pop(runner) for runner in runners]
        if len(runners) == len(self._fleet.runners) and all(ids is self._ids for ids in sent):
            return self._ids
        own = (np.intersect1d(ids, run.indices) for ids, run in zip(sent, runners, strict=True))
        return np.sort(np.concatenate([self._ids[:0], *own]))

    def _transition(self, ids: np.ndarray) -> Transition:
        def rows(array: np.ndarray) -> np.ndarray:
            return array.copy() if ids is self._ids else array[ids]

        board = self._fleet.board
        terminated, truncated = rows(board.terminated), rows(board.truncated)
        info = _info(rows(board.lives), rows(board.life_lost), rows(self._every))
        if self._games or (self.settings.life_terminal and terminated.any()):
            ended = terminated | truncated
            if self._same_step:
                info = self._with_final_steps(info, ids, ended)
            else:
                self._restarts[ids[ended]] = STAND
                self._restarts[self._games] = RESET
        return rows(self._stacks), rows(board.reward), terminated, truncated, info

    def _with_final_steps(self, last: Info, ids: np.ndarray, ended: np.ndarray) -> Info:
        """Move each final observation into the info, and put the new game's in its place."""
        board = self._fleet.board
        final_obs, lives = np.full(len(ids), None, object), last["lives"].copy()
        for row in np.flatnonzero(ended):
            env = ids[row]
            final_obs[row] = self._stacks[env].copy()
            if env in self._games:
                self._stacks[env], lives[row] = board.first_frames[env], board.first_lives[env]
        return {
            **last,
            "lives": lives,
            "final_obs": final_obs,
            "_final_obs": ended,
            "final_info": _info(last["lives"] * ended, last["life_lost"] & ended, ended),
            "_final_info": ended.copy(),
        }

    def _waiting(self, method: str) -> list[Runner]:
        self._fleet.check_open()
        if not self._busy:
            raise RunError(f"{method}() has nothing to wait for: no actions have been sent.")
        return list(self._busy)

    def _require_idle(self, what: str) -> None:
        if self._busy:
            raise RunError(f"{what} cannot begin while a step is under way.")

    def _check_ids(self, env_ids: ArrayLike) -> np.ndarray:
        ids = np.atleast_1d(env_ids)
        valid = ids.ndim == 1 and ids.dtype.kind in "iu" and len(set(ids.tolist())) == len(ids) > 0
        if not valid or ids.min() < 0 or ids.max() >= self.num_envs:
            raise InputError(f"env_ids must be distinct integers below {self.num_envs}, not {ids}.")
        return ids.astype(np.intp)

    def _seeds(self, seed: Any) -> list[Any]:
        if isinstance(seed, int | np.integer):
            return [int(seed) + i for i in range(self.num_envs)]
        if seed is not None and np.array(seed, object).shape != (self.num_envs,):
            raise InputError(f"seed must be an integer or {self.num_envs} of them, not {seed!r}.")
        return [None] * self.num_envs if seed is None else list(seed)

    def _reset_mask(self, options: Info) -> np.ndarray:
        if unknown := options.keys() - {"reset_mask"}:
            raise InputError(f"The only option of reset() is 'reset_mask', not {unknown}.")
        mask = np.array(options.get("reset_mask", [True] * self.num_envs))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, not {mask!r}.")
        if not (self._started or mask.all()):
            raise ResetNeeded("The first reset() must be of every environment.")
        return mask


def _info(lives: np.ndarray, life_lost: np.ndarray, mask: np.ndarray) -> Info:
    return {
        "lives": lives,
        "_lives": mask.copy(),
        "life_lost": life_lost,
        "_life_lost": mask.copy(),
    }


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given in (mode, mode.value, mode.name, mode.name.lower()):
            return mode
    known = ", ".join(repr(mode.value) for mode in AutoresetMode)
    raise InputError(f"autoreset_mode must be one of {known}, not {given!r}.")
