"""The acting pass of training, for a fixed number of environments."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rainbowx.agent.policy import Policy, member_values
from rainbowx.device.backends import Backend
from rainbowx.device.executor import Executor
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.learning.returns import Returns
from rainbowx.nets.network import Network


@dataclass
class Acting:
    """The members' mean action values for `obs`, as one vector."""

    network: Network
    returns: Returns
    obs: Tensor
    generator: torch.Generator
    noisy: bool

    def prepare(self) -> None:
        self.network.encoders.eval()

    @torch.no_grad()
    def __call__(self) -> Tensor:
        values = member_values(self.network, self.returns, self.obs, self.generator, self.noisy)
        return (values.mean(0) if len(values) > 1 else values).flatten()


class Actor:
    """Action values from the learner's own weights, after every update queued so far."""

    def __init__(
        self, policy: Policy, backend: Backend, count: int, dtype: DTypeLike, noisy: bool, seed: int
    ) -> None:
        shape = (count, *policy.network.input.stack_shape)
        self._inbox, self._outbox = (
            Inbox(backend, {"obs": (shape, dtype)}, slots=1),
            Outbox(backend),
        )
        self.generator = torch.Generator(backend.device).manual_seed(seed)
        obs = self._inbox.tensors["obs"]
        self.work = Acting(policy.network, policy.returns, obs, self.generator, noisy)
        self._executor = Executor(self.work, backend, policy.use_kernels)

    def values(self, obs: np.ndarray) -> np.ndarray:
        """obs [count, history, *frame_shape] -> Q [count, A]."""
        self._inbox.slots[self._inbox.reserve()]["obs"][...] = obs
        self._inbox.send()
        self._outbox.post(self._executor())
        return self._outbox.collect().reshape(len(obs), -1)
