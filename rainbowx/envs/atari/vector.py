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
from rainbowx.envs.workers.buffers import RESET, SKIP
from rainbowx.envs.workers.parallel import Group, ParallelEnvs, seed_state
from rainbowx.envs.workers.process import Worker
from rainbowx.errors import InputError, RunError, did_you_mean

Info = dict[str, Any]
Transition = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]


class AtariVectorEnv(VectorEnv):
    """Copies of an Atari game, preprocessed and stacked.

    Observations are uint8 [num_envs, history, height, width]. Every array that is returned is the
    caller's to keep. `info` has ``lives`` and ``life_lost``, and under same-step autoreset
    ``final_obs`` and ``final_info`` when an episode ends. When its last life is lost or it is
    truncated, ``score`` holds its return without clipping.

    Args:
        game: ``ms_pacman``, ``MsPacman`` or ``ALE/MsPacman-v5``. It chooses only the game.
        num_envs: The number of copies.
        workers: Processes to step them in, or 0 for this one. Results do not depend on it.
        autoreset_mode: A `gymnasium.vector.AutoresetMode`, or its value or name.
        render_mode: "rgb_array" or None.
        **settings: Any other argument of `rainbowx.envs.settings.AtariSettings`.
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
        self._envs = ParallelEnvs(self.settings, num_envs, workers, autoreset=self._same_step)
        self.num_envs = self._envs.count
        spec = self._envs.factory.spec
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": ["rgb_array"],
            "render_fps": self._envs.factory.frames_per_second,
        }
        self.single_observation_space = Box(0, 255, (spec.history, *spec.frame_shape), np.uint8)
        self.single_action_space = Discrete(spec.actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._ids = np.arange(self.num_envs)
        self._all_true = np.ones(self.num_envs, bool)
        self._stacks = self._envs.buffers.stacks[0]
        self._group_of = [group for group in self._envs.groups for _ in group.indices]
        self._busy: dict[Group, list[int]] = {}  # The ids that each was sent, oldest group first.
        self._started = False
        # What replaces the next action where a step was terminal and no reset has followed: RESET,
        # or SKIP if only a life was lost. Elsewhere it is 0.
        self._pending_resets = np.zeros(self.num_envs, np.int64)
        self._env_seeds = [seed_state(None) for _ in self._ids]
        self._envs.call("seed", [seed_state(seed) for seed in self._env_seeds])

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """Each environment's latest seed."""
        return tuple(self._env_seeds)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Start new episodes.

        Args:
            seed: One for each environment, or an integer s for s, s + 1 and so on.
            options: ``{"reset_mask": bool [num_envs]}`` resets only those environments.
        """
        mask, seeds = self._reset_mask(options or {}), self._seeds(seed)
        seed_states = [
            seed_state(env_seed) if chosen and env_seed is not None else None
            for env_seed, chosen in zip(seeds, mask, strict=True)
        ]
        if mask.all():
            self._finish(list(self._busy))
        self._require_idle("A reset")
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        for env, state in enumerate(seed_states):
            if state is not None:
                self._env_seeds[env] = seeds[env]
        self._envs.call("seed", seed_states)
        actions = np.where(mask, RESET, SKIP)
        if options:  # A masked reset after a lost life is the caller's autoreset, so play goes on.
            unseeded = [state is None for state in seed_states]
            actions[(self._pending_resets == SKIP) & unseeded] = SKIP
        self._pending_resets[mask] = 0
        self._start(actions, self._ids)
        self._finish(list(self._busy))
        self._started = True
        lives = self._envs.buffers.lives.copy()
        return self._stacks.copy(), _info(lives, np.zeros(self.num_envs, bool), mask)

    def step(self, actions: ArrayLike) -> Transition:
        """Step, and return observations, float32 rewards, terminated, truncated and info.

        Args:
            actions: One for each environment.
        """
        self.send(actions)
        return self.step_wait()

    def step_async(self, actions: ArrayLike) -> None:
        """Start a step of every environment. `step_wait` finishes it.

        Args:
            actions: One for each environment.
        """
        self.send(actions)

    def step_wait(self) -> Transition:
        """Wait for every environment that has been sent an action."""
        return self._transition(*self._finish(self._busy_groups("step_wait")))

    def send(self, actions: ArrayLike, env_ids: ArrayLike | None = None) -> None:
        """Start a step of some environments.

        Args:
            actions: One for each of them.
            env_ids: Their indices, usually those that `recv` has just returned. None is all.
        """
        if not self._started:
            raise ResetNeeded("Call reset() before the first step.")
        ids = self._ids if env_ids is None else self._check_ids(env_ids)
        checked = self._envs.check_actions(actions, len(ids))
        if not self._same_step and (resets := self._pending_resets[ids]).any():
            if self.autoreset_mode == AutoresetMode.DISABLED:
                raise ResetNeeded(f"Environments {ids[resets < 0]} have ended: reset them.")
            checked = np.where(resets, resets, checked.astype(np.int64))
        self._start(checked, ids)
        if not self._same_step:
            self._pending_resets[ids] = 0

    def recv(self) -> Transition:
        """Wait only for the first worker to finish. ``info["env_id"]`` names the rows."""
        groups = self._busy_groups("recv")
        if len(groups) > 1:
            first, _ = Worker.wait_for_any(cast(list[Worker], groups))
            groups = [first]
        ids, finished = self._finish(groups)
        transition = self._transition(ids, finished)
        transition[-1].update(env_id=ids, _env_id=np.ones(len(ids), bool))
        return transition

    def render(self) -> tuple[np.ndarray, ...]:
        """Each environment's screen, as RGB uint8 [H, W, 3]."""
        self._require_idle("Rendering")
        return tuple(self._envs.render(range(self.num_envs)))

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_envs"):  # Gymnasium may close an object whose arguments were refused.
            self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, actions: np.ndarray, ids: np.ndarray) -> None:
        self._envs.check_open()
        sent: dict[Group, list[int]] = {}
        for env in ids.tolist():
            sent.setdefault(self._group_of[env], []).append(env)
        if not self._busy.keys().isdisjoint(sent):
            raise RunError(f"Some of the environments {ids} are still taking a step.")
        if len(ids) < self.num_envs:
            for group in sent:
                self._envs.buffers.actions[group.rows] = SKIP
        self._envs.buffers.actions[ids] = actions
        for group in sent:
            self._envs.send(group, "step", 0, 0)
        self._busy.update(sent)

    def _finish(self, groups: list[Group]) -> tuple[np.ndarray, dict[int, float]]:
        """Wait for these groups. Returns the ids they were sent, and the ended episodes' scores."""
        finished = {episode.env: episode.score for episode in self._envs.receive(groups)}
        ids = sorted(env for group in groups for env in self._busy.pop(group))
        return np.array(ids, np.intp), finished

    def _transition(self, ids: np.ndarray, finished: dict[int, float]) -> Transition:
        def rows(array: np.ndarray) -> np.ndarray:
            return array.copy() if len(ids) == self.num_envs else array[ids]

        buffers = self._envs.buffers
        terminated, truncated = rows(buffers.terminated), rows(buffers.truncated)
        info = _info(rows(buffers.lives), rows(buffers.life_lost), rows(self._all_true))
        if finished:
            info["score"] = np.array([finished.get(env, 0.0) for env in ids.tolist()])
            info["_score"] = np.isin(ids, list(finished))
        if finished or (self.settings.life_terminal and terminated.any()):
            ended = terminated | truncated
            if self._same_step:
                info = self._with_final_steps(info, ids, ended, finished)
            else:
                self._pending_resets[ids[ended]] = SKIP
                self._pending_resets[list(finished)] = RESET
        return rows(self._stacks), rows(buffers.reward), terminated, truncated, info

    def _with_final_steps(
        self, last: Info, ids: np.ndarray, ended: np.ndarray, finished: dict[int, float]
    ) -> Info:
        """Move each final observation into the info, and put the next episode's in its place."""
        buffers = self._envs.buffers
        final_obs, lives = np.full(len(ids), None, object), last["lives"].copy()
        for row in np.flatnonzero(ended):
            env = ids[row]
            final_obs[row] = self._stacks[env].copy()
            if env in finished:
                self._stacks[env], lives[row] = buffers.reset_frames[env], buffers.reset_lives[env]
        return {
            **last,
            "lives": lives,
            "final_obs": final_obs,
            "_final_obs": ended,
            "final_info": _info(last["lives"] * ended, last["life_lost"] & ended, ended),
            "_final_info": ended.copy(),
        }

    def _busy_groups(self, method: str) -> list[Group]:
        self._envs.check_open()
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
