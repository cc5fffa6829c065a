"""Stable-Baselines3 2.9's DQN, set up as the preset `dqn` or `gym-vector`.

It has the preset's network, environments, batch, replay ratio and n, with fused Adam and
channels-last convolutions. By its source, its work differs in these ways:
- It always clips gradients and uses the Huber loss. `dqn` does neither; `gym-vector` does both.
- It does not centre or scale vectors, and its replay stores whole stacks.
"""

from typing import Any

import gymnasium
import numpy as np
from peer_parts import (
    WARMUP_STEPS,
    convolutions,
    final_epsilon,
    make_envpool,
    target_period_updates,
    updates_per_round,
)
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch import Tensor, nn

from rainbowx.config.schema import Config


class Features(BaseFeaturesExtractor):
    """All of the preset's network but its output layer."""

    def __init__(self, space: gymnasium.Space, config: Config) -> None:
        network = config.network
        super().__init__(space, network.hidden)
        if network.encoder.kind == "mlp":
            self.layers, features = nn.Sequential(), space.shape[0]
            for size in network.encoder.layers:
                self.layers.extend([nn.Linear(features, size), nn.ReLU(inplace=True)])
                features = size
        else:
            self.layers, features = convolutions(config)
        norm = [nn.LayerNorm(network.hidden)] if network.layer_norm else []
        self.layers.extend([nn.Linear(features, network.hidden), *norm, nn.ReLU(inplace=True)])

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(obs)


class PooledEnvs(VecEnv):
    """EnvPool with SB3's convention, in which the step that ends an episode starts the next."""

    def __init__(self, config: Config) -> None:
        self._pool = make_envpool(config)
        super().__init__(config.env.count, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        obs, reward, terminated, truncated, _ = self._pool.step(self._actions)
        done, infos = terminated | truncated, [{} for _ in obs]
        if (ended := np.flatnonzero(done)).size:
            for env in ended:
                cut = truncated[env] and not terminated[env]
                infos[env] = {"terminal_observation": obs[env].copy(), "TimeLimit.truncated": cut}
            obs[ended] = self._pool.reset(ended)[0]
        return obs, reward, done, infos

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


class Sb3:
    """On EnvPool if `pooled`, or else on the Gymnasium environments that rainbowx steps."""

    def __init__(self, config: Config, pooled: bool = True) -> None:
        learning, count, epsilon = config.learning, config.env.count, final_epsilon(config)

        def make() -> gymnasium.Env:
            return gymnasium.make(config.env.name, disable_env_checker=True)

        self._model = DQN(
            "MlpPolicy",
            PooledEnvs(config) if pooled else DummyVecEnv([make] * count),
            learning_rate=config.optimizer.learning_rate.start,
            buffer_size=config.replay.capacity,
            learning_starts=WARMUP_STEPS,
            batch_size=learning.batch_size,
            gamma=learning.gamma,
            train_freq=1,
            gradient_steps=updates_per_round(config),
            n_steps=config.replay.n_step,
            target_update_interval=round(target_period_updates(config) * learning.steps_per_update),
            exploration_initial_eps=epsilon,
            exploration_final_eps=epsilon,
            policy_kwargs={
                "features_extractor_class": Features,
                "features_extractor_kwargs": {"config": config},
                "net_arch": [],
                "optimizer_kwargs": {"eps": config.optimizer.eps, "fused": True},
            },
            device="cpu",
        )
        self._model.set_logger(Logger(None, []))
        _, self._callback = self._model._setup_learn(config.steps)
        while self._model.num_timesteps <= WARMUP_STEPS:
            self.advance()

    def advance(self) -> None:
        """One iteration of the loop in `learn`, without the set-up that `learn` repeats."""
        model = self._model
        model.collect_rollouts(
            model.env, self._callback, model.train_freq, model.replay_buffer, None, WARMUP_STEPS
        )
        if model.num_timesteps > WARMUP_STEPS:
            model.train(model.gradient_steps, model.batch_size)
