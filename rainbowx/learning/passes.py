"""The passes through the networks that one update may need, each made at most once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rainbowx.config.ensemble import Coupling
from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.returns import Returns, Role
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Activations, Network
from rainbowx.replay import Batch


class Prediction(NamedTuple):
    """The online network's output at obs, with its gradient."""

    raw: Tensor
    """[M, B, A, K]"""
    fractions: Tensor | None
    """[B, K], for implicit quantiles."""
    activations: Activations
    """What auxiliary tasks build on."""


class Passes:
    """What a bootstrap rule or an auxiliary task can ask of the networks.

    The values have no gradient. An ensemble's averaging is already done, so they lead with [N, B]
    as the batch does. The online network has one draw of noise for the whole update.

    Args:
        online: The network that learns.
        target: The network that values the next state. It may be `online` itself.
        returns: How a return is represented.
        coupling: How the members of an ensemble are averaged.
        augmentations: Applied to the observations, in order.
        batch: Tensors that lead with [N, B].
        generator: The source of all randomness.
    """

    def __init__(
        self,
        online: Network,
        target: Network,
        returns: Returns,
        coupling: Coupling,
        augmentations: Sequence[Augmentation],
        batch: Batch[Tensor],
        generator: torch.Generator,
    ) -> None:
        self.online, self.target, self.returns = online, target, returns
        self.batch, self.generator = batch, generator
        self._augmentations = augmentations
        self._joint = coupling == "joint"
        self._shared = coupling == "shared" and online.members > 1
        self._obs, self._next_obs = self._augment(batch.obs), self._augment(batch.next_obs)
        self._online_noise = draw_noise(online.head.layers, 1, generator)
        # A shared target takes all the members' batches in one pass, with a draw for each batch.
        draws = online.members if self._shared else 1
        self._target_noise = draw_noise(target.head.layers, draws, generator)
        self._target_next_obs = self._next_obs.flatten(0, 1) if self._shared else self._next_obs
        self._same_network = target is online and not self._shared
        self._online_next = Activations()
        self._target_next = self._online_next if self._same_network else Activations()

        # Spectral norm and batch norm advance once an update, in the pass that takes gradients.
        online.encoders.train()
        self._encoded = online.encode(self._obs)
        online.encoders.eval()

    @cached_property
    @torch.enable_grad()
    def prediction(self) -> Prediction:
        """The online network's output at obs, with its gradient."""
        fractions = self._fractions("online")
        activations = Activations(self._obs, self._encoded)
        raw = self.online(self._obs, self._online_noise, fractions, activations)
        return Prediction(raw, fractions, activations)

    @cached_property
    def online_q(self) -> Tensor:
        """The online network's values [N, B, A] at obs."""
        if self.returns.cosines is not None:
            return self._online_values(self._obs, Activations(self._obs, self._encoded))
        return self.returns.mean(self._decode(self.prediction.raw.detach(), self._joint))

    @cached_property
    def online_next_q(self) -> Tensor:
        """The online network's values [N, B, A] at next_obs."""
        if self._same_network and not self._online_noise and self.returns.cosines is None:
            return self.target_next_q
        return self._online_values(self._next_obs, self._online_next)

    @cached_property
    def target_q(self) -> Tensor:
        """The target network's values [N, B, A] at obs."""
        obs = self._obs.flatten(0, 1) if self._shared else self._obs
        return self.returns.mean(self._target_returns(obs, "policy", Activations()))

    @cached_property
    def target_next(self) -> Tensor:
        """The target network's decoded returns [N, B, A, K] at next_obs."""
        return self._target_returns(self._target_next_obs, "target", self._target_next)

    @cached_property
    def target_next_q(self) -> Tensor:
        """The target network's values [N, B, A] at next_obs."""
        if self.returns.cosines is None:
            return self.returns.mean(self.target_next)
        # Implicit quantiles choose an action with fractions that are drawn for that purpose.
        decoded = self._target_returns(self._target_next_obs, "policy", self._target_next)
        return self.returns.mean(decoded)

    @cached_property
    @torch.no_grad()
    def next_streams(self) -> tuple[list[Tensor], list[Tensor]]:
        """The hidden activations [M, B, H] at next_obs, of the online and the target network."""
        online, target = (
            Activations(self._online_next.obs, self._online_next.encoded),
            Activations(),
        )
        self.online(self._next_obs, self._online_noise, None, online)
        noise = draw_noise(self.target.head.layers, 1, self.generator)
        self.target(self._next_obs, noise, None, target)
        return online.streams, target.streams

    @cached_property
    def successor(self) -> Tensor:
        """The observations one step after obs, augmented: [N, B, history, \\*frame_shape]."""
        assert self.batch.successor is not None
        return self._augment(self.batch.successor).view(self.batch.successor.shape)

    @torch.no_grad()
    def _online_values(self, obs: Tensor, activations: Activations) -> Tensor:
        raw = self.online(obs, self._online_noise, self._fractions("policy"), activations)
        return self.returns.mean(self._decode(raw, self._joint))

    @torch.no_grad()
    def _target_returns(self, obs: Tensor, role: Role, activations: Activations) -> Tensor:
        fractions = self._fractions(role, batches=self.online.members if self._shared else 1)
        raw = self.target(obs, self._target_noise, fractions, activations)
        decoded = self._decode(raw, self._joint or self._shared)
        return decoded.reshape(*self.batch.action.shape, *decoded.shape[2:])

    def _fractions(self, role: Role, batches: int = 1) -> Tensor | None:
        return self.returns.fractions(role, batches * self.batch.action.shape[1], self.generator)

    def _decode(self, raw: Tensor, averaged: bool) -> Tensor:
        decoded = self.returns.decode(raw)
        return decoded.mean(0, keepdim=True) if averaged else decoded

    def _augment(self, obs: Tensor) -> Tensor:
        """[N, B, ...], or [B, ...] if all members read the one batch."""
        for augmentation in self._augmentations:
            obs = augmentation(obs.flatten(0, 1), self.generator).reshape(obs.shape)
        return obs[0] if len(obs) == 1 else obs
