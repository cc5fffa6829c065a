"""Tianshou 2.1 set up as a preset: its own algorithms, replay and collector, on EnvPool.

It has the preset's network, batch, replay ratio, n and priorities, with frames stored once, fused
Adam and channels-last convolutions. By its source, its work differs in these ways:
- It does not clip gradients, and its Rainbow acts without noise. Both save it time.
- Its QR-DQN and IQN choose the next action with the online network, where the papers and the
  presets use the target network. QR-DQN is changed here to spare it that pass. IQN needs a second
  pass of the head either way, so it keeps one more of the encoder: 2% of its arithmetic.
"""

from typing import Any

import numpy as np
import torch
from peer_parts import (
    STACK_SHAPE,
    WARMUP_STEPS,
    convolutions,
    final_epsilon,
    make_envpool,
    target_period_updates,
    updates_per_round,
)
from tianshou.algorithm import DQN, IQN, QRDQN, RainbowDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.iqn import IQNPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.algorithm.optim import TorchOptimizerFactory
from tianshou.data import Batch, Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.utils.net.common import ModuleWithVectorOutput
from tianshou.utils.net.discrete import ImplicitQuantileNetwork, NoisyLinear
from tianshou.utils.torch_utils import policy_within_training_step, torch_device
from torch import Tensor, nn

from rainbowx.benchmarks.replay import Transitions
from rainbowx.config.schema import Config


class Encoder(ModuleWithVectorOutput):
    def __init__(self, config: Config) -> None:
        layers, features = convolutions(config)
        super().__init__(features)
        self.layers = layers

    def forward(self, obs: np.ndarray, state: None = None, info: Any = None) -> tuple[Tensor, None]:
        pixels = torch.as_tensor(obs, device=torch_device(self))
        scaled = pixels.to(torch.float32, memory_format=torch.channels_last).div_(255)
        return self.layers(scaled), state


class Network(nn.Module):
    """Tianshou's DQNet, QRDQNet or RainbowNet, with the preset's sizes in place of fixed ones."""

    def __init__(self, config: Config, *outputs: int) -> None:
        super().__init__()
        network = config.network
        self.encoder, self.outputs = Encoder(config), outputs

        def linear(inputs: int, size: int) -> nn.Module:
            if network.noisy:
                return NoisyLinear(inputs, size, network.sigma)
            return nn.Linear(inputs, size)

        def stream(size: int) -> nn.Module:
            first = linear(self.encoder.output_dim, network.hidden)
            return nn.Sequential(first, nn.ReLU(inplace=True), linear(network.hidden, size))

        self.actions = stream(int(np.prod(outputs)))
        self.value = stream(outputs[-1]) if network.dueling == "separate" else None

    def forward(self, obs: np.ndarray, state: None = None, info: Any = None) -> tuple[Tensor, None]:
        features, _ = self.encoder(obs)
        q = self.actions(features).view(-1, *self.outputs)
        if self.value is not None:
            q = (q - q.mean(1, keepdim=True) + self.value(features)[:, None]).softmax(2)
        return q, state


class GreedyQRDQN(QRDQN):
    def _target_q(self, buffer: Any, indices: np.ndarray) -> Tensor:
        batch = Batch(obs=buffer[indices].obs_next, info=[None] * len(indices))
        result = self.policy(batch, model=self.model_old)
        return result.logits[np.arange(len(indices)), result.act]


def build_algorithm(config: Config, space: Any) -> Any:
    returns, optimizer, actions = config.returns, config.optimizer, int(space.n)
    acting = {"action_space": space, "eps_training": final_epsilon(config)}
    learning = {
        "optim": TorchOptimizerFactory(
            torch.optim.Adam, lr=optimizer.learning_rate.start, eps=optimizer.eps, fused=True
        ),
        "gamma": config.learning.gamma,
        "n_step_return_horizon": config.replay.n_step,
        "target_update_freq": target_period_updates(config),
    }
    if returns.kind == "categorical":
        model = Network(config, actions, returns.atoms)
        return RainbowDQN(policy=C51Policy(model, num_atoms=returns.atoms, **acting), **learning)
    if returns.kind == "scalar":
        policy = DiscreteQLearningPolicy(model=Network(config, actions), **acting)
        return DQN(policy=policy, is_double=False, **learning)
    if returns.kind == "quantile":
        policy = QRDQNPolicy(model=Network(config, actions, returns.quantiles), **acting)
        return GreedyQRDQN(policy=policy, num_quantiles=returns.quantiles, **learning)
    model = ImplicitQuantileNetwork(
        preprocess_net=Encoder(config), action_shape=actions, hidden_sizes=[config.network.hidden]
    )
    policy = IQNPolicy(
        model=model,
        sample_size=returns.policy_samples,
        online_sample_size=returns.samples,
        target_sample_size=returns.target_samples,
        **acting,
    )
    return IQN(policy=policy, **learning)


class Tianshou:
    def __init__(self, config: Config, device: str = "cpu") -> None:
        self._config = config
        replay, envs = config.replay, make_envpool(config)
        self.algorithm = build_algorithm(config, envs.action_space).to(device)
        frames = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": STACK_SHAPE[0]}
        if replay.alpha:
            self.replay = PrioritizedVectorReplayBuffer(
                replay.capacity,
                config.env.count,
                alpha=replay.alpha,
                beta=replay.beta.start,
                **frames,
            )
        else:
            self.replay = VectorReplayBuffer(replay.capacity, config.env.count, **frames)
        self._collector = Collector(self.algorithm, envs, self.replay, exploration_noise=True)
        self._collector.reset()
        self._collector.collect(n_step=WARMUP_STEPS, random=True)
        self.advance()

    def advance(self) -> None:
        """Step every environment once, and make the updates that are then due."""
        config = self._config
        with policy_within_training_step(self.algorithm.policy):
            self._collector.collect(n_step=config.env.count)
            for _ in range(updates_per_round(config)):
                self.algorithm.update(self.replay, config.learning.batch_size)

    def store(self, step: Transitions) -> None:
        ends = {"terminated": step.terminated, "truncated": step.truncated}
        self.replay.add(Batch(obs=step.obs, act=step.action, rew=step.reward, **ends))
