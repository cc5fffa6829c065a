"""The replay as a Stable-Baselines3 buffer: ``DQN(..., replay_buffer_class=ReplayBuffer)``."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from rainbowx.replay import Replay


class ReplayBuffer(buffers.ReplayBuffer):
    """Uniform sampling over compressed frames, for discrete actions. `replay` is the `Replay`.

    The model passes the arguments up to `handle_timeout_termination`. Give the others in
    ``replay_buffer_kwargs``.

    Args:
        buffer_size: The capacity in transitions, over all environments.
        observation_space: A space whose observations are single arrays.
        action_space: A `Discrete` space.
        device: The device of the sampled tensors.
        n_envs: The number of environments that step together.
        optimize_memory_usage: It changes nothing, since each frame is always stored once.
        handle_timeout_termination: Bootstrap from the last observation of a truncated episode.
        history: Frames in an observation, along its first axis. By default these are the channels
            of a channels-first image that is not RGB. It affects only the memory used.
        n_steps: The length of the returns. Above 1 it needs `gamma`.
        gamma: The model's discount.
        threads: The most threads that decode a large batch.
    """

    _opening: tuple[tuple[Any, ...], ...] = ()
    """The steps so far, for as long as none of their returns is complete."""

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        history: int | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        threads: int = 1,
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"the action space is {action_space}; expected a Discrete one")
        if observation_space.shape is None:
            raise ValueError(f"the observation space is {observation_space}; expected one array")
        if n_steps > 1 and gamma is None:
            raise ValueError("n_steps above 1 needs gamma, the model's discount")
        # The parent class is needed for load_replay_buffer to accept this one; its arrays are not.
        rows = max(buffer_size // n_envs, 1)
        buffers.BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        if optimize_memory_usage:
            # Stable-Baselines3 then marks its resets here. The replay sees them in the frames.
            self.dones = np.zeros(rows, bool)

        shape = self.obs_shape
        if history is None:
            stacked = len(shape) == 3 and shape[0] == min(shape) != 3
            history = shape[0] if stacked else 1
        if history < 1 or shape[0] % history:
            raise ValueError(f"history is {history}; expected a divisor of {shape}'s first axis")
        self.replay = Replay(
            rows * n_envs,
            math.prod(shape) // history,
            observation_space.dtype or "float32",
            envs=n_envs,
            history=history,
            n_step=n_steps,
            gamma=1 if gamma is None else gamma,
            alpha=0,
            seed=np.random.randint(2**31),  # The model has seeded NumPy's global generator.
            threads=threads,
        )

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        replay, terminated = self.replay, np.asarray(done, bool)
        if self.handle_timeout_termination:
            terminated = terminated & [not info.get("TimeLimit.truncated") for info in infos]
        obs, next_obs = (
            np.asarray(stacks, replay.dtype).reshape(self.n_envs, replay.history, -1)
            for stacks in (obs, next_obs)
        )
        step = (obs, action, reward, next_obs, terminated, done)
        replay.add(*step)
        self._opening = () if replay.sampleable() else (*self._opening, deepcopy(step))
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        replay = self._truncated_opening() if self._opening else self.replay
        batch = replay.sample(batch_size, details=env is not None)
        reward = batch.reward
        if batch.rewards is not None:  # Normalising clips, so it comes before the sum.
            discounts = replay.gamma ** np.arange(replay.n_step, dtype=np.float32)
            reward = self._normalize_reward(batch.rewards, env) @ discounts

        def observations(stacks: np.ndarray) -> torch.Tensor:
            normalized = self._normalize_obs(stacks.reshape(batch_size, *self.obs_shape), env)
            return torch.as_tensor(normalized, device=self.device)

        def column(values: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(values[:, None], device=self.device)

        samples = ReplayBufferSamples(
            observations(batch.obs),
            column(batch.action),
            observations(batch.next_obs),
            column((batch.discount == 0).astype(np.float32)),
            column(reward),
        )
        return samples._replace(discounts=column(batch.discount)) if replay.n_step > 1 else samples

    def reset(self) -> None:
        super().reset()
        self.replay, self._opening = self._empty_replay(self.replay.seed), ()

    def _truncated_opening(self) -> Replay:
        """Like Stable-Baselines3's own buffer, it ends the returns at the newest step."""
        replay = self._empty_replay(np.random.randint(2**31))
        *earlier, (*newest, _) = self._opening
        for step in (*earlier, (*newest, np.ones(self.n_envs, bool))):
            replay.add(*step)
        return replay

    def _empty_replay(self, seed: int | None) -> Replay:
        names = "capacity frame_shape dtype envs history n_step gamma alpha threads"
        return Replay(**{name: getattr(self.replay, name) for name in names.split()}, seed=seed)

    # The model's save_replay_buffer pickles its buffer, which holds the replay as plain bytes.
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "replay": self.replay.__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, replay=Replay.__new__(Replay))
        self.replay.__setstate__(state["replay"])
