"""The acting pass, recorded for a fixed number of environments."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rainbowx.agent.policy import Policy, check_member, member_values
from rainbowx.device.backends import Backend
from rainbowx.device.executor import Executor
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.learning.returns import Returns
from rainbowx.nets.network import Network


@dataclass
class Acting:
    """The action values for `obs`, as one vector: one member's, or else their mean."""

    network: Network
    returns: Returns
    obs: Tensor
    generator: torch.Generator | None
    noisy: bool
    member: int | None

    def prepare(self) -> None:
        self.network.encoders.eval()

    @torch.no_grad()
    def __call__(self) -> Tensor:
        values = member_values(self.network, self.returns, self.obs, self.generator, self.noisy)
        if self.member is None and len(values) > 1:
            return values.mean(0).flatten()
        return values[self.member or 0].flatten()


class Actor:
    """Action values from the policy's weights, after every update queued so far.

    Args:
        count: The most observations that one pass takes.
        noisy: Whether the noisy layers draw noise.
        seed: For that noise and for quantile fractions. With None, nothing is random.
        member: The ensemble member whose values are wanted, or None for their mean.
    """

    def __init__(
        self,
        policy: Policy,
        backend: Backend,
        count: int,
        dtype: DTypeLike,
        noisy: bool,
        seed: int | None,
        member: int | None = None,
    ) -> None:
        check_member(policy.network, member)
        shape = (count, *policy.network.input.stack_shape)
        self._inbox = Inbox(backend, {"obs": (shape, dtype)}, slots=1)
        self._outbox, self._rows = Outbox(backend), count
        self.generator = torch.Generator(backend.device).manual_seed(seed or 0)
        obs, generator = self._inbox.tensors["obs"], None if seed is None else self.generator
        self.work = Acting(policy.network, policy.returns, obs, generator, noisy, member)
        self._executor = Executor(self.work, backend, policy.use_kernels)

    def values(self, obs: np.ndarray) -> np.ndarray:
        """obs [B, history, *frame_shape] -> Q [B, A]."""
        self.send(obs)
        return self.receive()

    def send(self, obs: np.ndarray) -> None:
        """Queue the pass. Updates that are queued after it do not affect its values."""
        self._rows = len(obs)
        self._inbox.slots[self._inbox.reserve()]["obs"][: self._rows] = obs
        self._inbox.send()
        self._outbox.post(self._executor())

    def receive(self) -> np.ndarray:
        """Wait for the values of the pass that `send` queued."""
        return self._outbox.collect().reshape(len(self.work.obs), -1)[: self._rows]
