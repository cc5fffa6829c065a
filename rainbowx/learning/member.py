"""One ensemble member's share of an update, as its auxiliary tasks see it."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from rainbowx.learning.passes import Passes
from rainbowx.nets.encoders import flatten


class Member:
    """The member's batch of B transitions, and its activations on them.

    Attributes:
        obs, successor: The stack as stored [B, history, *frame_shape], and the one a step later.
        action, discount, weight, horizon: [B], as in `rainbowx.Batch`.
        rewards: [B, n_step], the separate rewards.
        encoded: The encoder's output for obs, with its gradient.
        streams: The head's hidden activations, [B, H] each, with their gradients.
        generator: The source of any randomness.
        target_copies: Each task's copy in the target network.
    """

    def __init__(
        self,
        passes: Passes,
        index: int,
        streams: list[Tensor],
        target_copies: Mapping[nn.Module, nn.Module],
    ) -> None:
        batch = passes.batch
        assert batch.rewards is not None and batch.horizon is not None
        assert batch.successor is not None
        self._passes, self._index = passes, index
        self.obs, self.successor = batch.obs[index], batch.successor[index]
        self.action, self.weight = batch.action[index], batch.weight[index]
        self.rewards, self.horizon = batch.rewards[index], batch.horizon[index]
        self.discount = batch.discount[index]
        self.encoded = passes.encoded[index]
        self.streams = [stream[index] for stream in streams]
        self.generator, self.target_copies = passes.generator, target_copies

    @cached_property
    def features(self) -> Tensor:
        """`encoded`, flattened to [B, F]."""
        return flatten(self.encoded)

    @cached_property
    def encoded_successor(self) -> Tensor:
        """The online encoder's output for `successor`, with its gradient."""
        passes = self._passes
        return passes.online.encoders[self._index](passes.successor_inputs[self._index])

    @cached_property
    @torch.no_grad()
    def next_streams(self) -> tuple[list[Tensor], list[Tensor]]:
        """The hidden activations at next_obs, of the online and of the member's own target head."""
        passes = self._passes
        online = passes.online_head.streams(passes.online_next_features)
        target = passes.own_target_next_streams
        return [h[self._index] for h in online], [h[self._index] for h in target]

    def mean_if_continuing(self, losses: Tensor) -> Tensor:
        """The mean of losses [B] over the steps that did not terminate."""
        continuing = (self.horizon > 1) | (self.discount > 0)
        return (losses * continuing).sum() / continuing.sum().clamp(min=1)
