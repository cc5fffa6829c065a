"""The passes through the networks that one update may need, each made at most once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.returns import Returns, Role
from rainbowx.nets.heads import BoundHead
from rainbowx.nets.inputs import Inputs
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network, stack_features

Coupling = Literal["own", "shared", "joint"]
"""Each member has its own target; all share their targets' average; or their average is fitted."""


@dataclass
class Transitions:
    """`rainbowx.Batch` as tensors that lead with [N, B]: a batch a member, or one for them all."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    weight: Tensor
    rewards: Tensor | None = None
    horizon: Tensor | None = None
    successor: Tensor | None = None


class Prediction(NamedTuple):
    fractions: Tensor | None
    streams: list[Tensor]
    raw: Tensor
    """[M, B, A, K]"""


class Passes:
    """What a bootstrap rule or an auxiliary task can ask of the networks.

    The values have no gradient, and already hold the ensemble's averaging: they lead with [N, B]
    like the batch. The online network has one draw of noise for the whole update.
    """

    def __init__(
        self,
        online: Network,
        target: Network,
        returns: Returns,
        coupling: Coupling,
        augmentations: Sequence[Augmentation],
        batch: Transitions,
        generator: torch.Generator,
    ) -> None:
        self.online, self.target, self.returns = online, target, returns
        self.batch, self.generator = batch, generator
        self._joint = coupling == "joint"
        self._shared = coupling == "shared" and online.members > 1
        # With one network and nothing drawn, the online and the target pass are the same pass.
        drawn = online.head_shape.sigma is not None or returns.cosines is not None
        self._one_head = target is online and not self._shared and not drawn
        self._augmentations = augmentations
        self._obs, self._next_obs = self._augment(batch.obs), self._augment(batch.next_obs)
        self._inputs, self._next_inputs = self._each(self._obs), self._each(self._next_obs)
        self.online_head = self._bind(online, 1)
        self._target_head = self._bind(target, online.members if self._shared else 1)

        # Spectral norm and the like advance once an update, in the pass that takes gradients.
        online.encoders.train()
        self.encoded = online.encode(self._inputs)
        online.encoders.eval()
        self.features = stack_features(self.encoded)

    @cached_property
    @torch.enable_grad()
    def prediction(self) -> Prediction:
        """The online head's pass at obs, with its gradient."""
        fractions = self.returns.fractions("online", self.features.shape[1], self.generator)
        streams = self.online_head.streams(self.features, fractions)
        return Prediction(fractions, streams, self.online_head.outputs(streams, fractions))

    @cached_property
    def online_q(self) -> Tensor:
        """[N, B, A], at obs. Implicit quantiles choose with fractions of their own."""
        if self.returns.cosines is not None:
            return self.returns.mean(self._online(self.features))
        decoded = self.returns.decode(self.prediction.raw.detach())
        return self.returns.mean(decoded.mean(0, keepdim=True) if self._joint else decoded)

    @cached_property
    def online_next_q(self) -> Tensor:
        """[N, B, A], at next_obs."""
        if self._one_head:
            return self.target_next_q
        return self.returns.mean(self._online(self.online_next_features))

    @cached_property
    def target_q(self) -> Tensor:
        """[N, B, A], at obs."""
        features = self._target_features(self._obs, self._inputs)
        return self.returns.mean(self._target(features, "policy"))

    @cached_property
    def target_next(self) -> Tensor:
        """The decoded returns [N, B, A, K] at next_obs."""
        return self._target(self._target_next_features, "target")

    @cached_property
    def target_next_q(self) -> Tensor:
        """[N, B, A], at next_obs. Implicit quantiles choose with fractions of their own."""
        if self.returns.cosines is None:
            return self.returns.mean(self.target_next)
        return self.returns.mean(self._target(self._target_next_features, "policy"))

    @cached_property
    @torch.no_grad()
    def online_next_features(self) -> Tensor:
        return stack_features(self.online.encode(self._next_inputs))

    @cached_property
    @torch.no_grad()
    def own_target_next_streams(self) -> list[Tensor]:
        """The hidden activations [M, B, H] of each member's own target network at next_obs."""
        features = stack_features(self.target.encode(self._next_inputs))
        return self._bind(self.target, 1).streams(features)

    @cached_property
    def successor_inputs(self) -> list[Inputs]:
        assert self.batch.successor is not None
        return self._each(self._augment(self.batch.successor))

    @cached_property
    def _target_next_features(self) -> Tensor:
        if self.target is self.online and not self._shared:
            return self.online_next_features
        return self._target_features(self._next_obs, self._next_inputs)

    @torch.no_grad()
    def _target_features(self, obs: Tensor, inputs: list[Inputs]) -> Tensor:
        # A shared target takes all the members' batches in one pass, with a draw of noise for each.
        if self._shared:
            inputs = [self.online.input(obs.flatten(0, 1))]
        return stack_features(self.target.encode(inputs))

    @torch.no_grad()
    def _online(self, features: Tensor) -> Tensor:
        return self._decoded(self.online_head, features, "policy", self._joint)

    @torch.no_grad()
    def _target(self, features: Tensor, role: Role) -> Tensor:
        decoded = self._decoded(self._target_head, features, role, self._joint or self._shared)
        return decoded.reshape(*self.batch.action.shape, *decoded.shape[2:])

    def _decoded(self, head: BoundHead, features: Tensor, role: Role, averaged: bool) -> Tensor:
        fractions = self.returns.fractions(role, features.shape[1], self.generator)
        decoded = self.returns.decode(head(features, fractions))
        return decoded.mean(0, keepdim=True) if averaged else decoded

    def _bind(self, network: Network, draws: int) -> BoundHead:
        return network.head.bind(draw_noise(network.head.layers, draws, self.generator))

    def _each(self, obs: Tensor) -> list[Inputs]:
        return [self.online.input(batch) for batch in obs]

    def _augment(self, obs: Tensor) -> Tensor:
        for augmentation in self._augmentations:
            obs = augmentation(obs.flatten(0, 1), self.generator).reshape(obs.shape)
        return obs
