"""The acting pass of training, for a fixed number of environments."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rainbowx.agent.policy import Policy
from rainbowx.device.backends import Backend, Work
from rainbowx.device.staging import Inbox, Outbox


class Actor:
    """Action values from the learner's own weights, after every update queued so far."""

    def __init__(
        self, policy: Policy, backend: Backend, count: int, dtype: DTypeLike, noisy: bool, seed: int
    ) -> None:
        self._policy, self._backend, self._noisy = policy, backend, noisy
        self.generator = torch.Generator(backend.device).manual_seed(seed)
        shape = (count, *policy.network.input.stack_shape)
        self._inbox = Inbox(backend, {"obs": (shape, dtype)}, slots=1)
        self._outbox = Outbox(backend)
        self._run: Work | None = None

    def values(self, obs: np.ndarray) -> np.ndarray:
        """obs [count, history, *frame_shape] -> Q [count, A]."""
        self._inbox.slots[self._inbox.reserve()]["obs"][...] = obs
        self._inbox.send()
        if self._run is None:
            self._run = self.work
            if self._backend.may_capture([self._policy]):
                self._run = self._backend.capture(self.work, self.generator, ())
        self._outbox.post(self._run())
        return self._outbox.collect().reshape(len(obs), -1)

    @torch.no_grad()
    def work(self) -> Tensor:
        """What is captured."""
        obs = self._inbox.tensors["obs"]
        values = self._policy.member_values(obs, self.generator, self._noisy)
        return (values.mean(0) if len(values) > 1 else values).flatten()
