"""The whole network: an input layer, an encoder for each member, and the members' heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from rainbowx.nets.encoders import Encoder, flatten
from rainbowx.nets.heads import Head, HeadShape
from rainbowx.nets.inputs import InputLayer
from rainbowx.nets.linear import Noise


@dataclass
class Activations:
    """What a pass through a network computed on the way to its output."""

    obs: Tensor | None = None
    """The observations that `encoded` was computed from."""
    encoded: list[Tensor] = field(default_factory=list)
    """Each member's encoding of them."""
    streams: list[Tensor] = field(default_factory=list)
    """The head's hidden activations, [M, B, H] each."""


class Network(nn.Module):
    """M independent Q-networks that share only their input layer. Usually M is 1.

    Args:
        stack_shape: The shape of one observation, (history, \\*frame_shape).
        actions: A, the number of actions.
        encoder: Called once for each member with the shape of its input, (C, H, W) or (D,). It
            returns a module from float batches to features of any shape.
        head: How the head is built.
        outputs: K, the `outputs` of the kind of return that is learned.
        cosines: The `cosines` of that kind of return.
        members: M, the number of ensemble members.
        input_scale: Multiplies the observations.
        centered: Whether a mean frame, set by ``input.set_center``, is subtracted first.
        ranged: Whether each element also has a gain, set by ``input.set_range``.
    """

    def __init__(
        self,
        stack_shape: Sequence[int],
        actions: int,
        encoder: Callable[[tuple[int, ...]], nn.Module],
        head: HeadShape,
        outputs: int,
        cosines: int | None = None,
        members: int = 1,
        input_scale: float = 1 / 255,
        centered: bool = False,
        ranged: bool = False,
    ) -> None:
        super().__init__()
        self.actions, self.members, self.head_shape = actions, members, head
        self.input = InputLayer(tuple(stack_shape), input_scale, centered, ranged)
        self.encoders = nn.ModuleList(Encoder(encoder(self.input.shape)) for _ in range(members))
        self.encoders.to(memory_format=torch.channels_last)
        self.eval()
        with torch.no_grad():
            encoded = self.encode(torch.zeros(1, *stack_shape))[0]
        self.encoded_shape = tuple(encoded.shape[1:])
        self.head = Head(members, encoded.numel(), actions, outputs, head, cosines).eval()

    def encode(self, obs: Tensor, member: int | None = None) -> list[Tensor]:
        """Each member's encoding of the observations.

        Args:
            obs: [B, history, \\*frame_shape] for all members, or [M, B, ...] with a batch for each.
            member: If given, only this member encodes the batch.
        """
        if obs.dim() == len(self.input.stack_shape) + 2:
            return [self.encode(batch, index)[0] for index, batch in enumerate(obs)]
        x = self.input(obs)
        encoders = self.encoders if member is None else [self.encoders[member]]
        return [encoder(x) for encoder in encoders]

    def forward(
        self,
        obs: Tensor,
        noise: Noise | None = None,
        fractions: Tensor | None = None,
        activations: Activations | None = None,
    ) -> Tensor:
        """Gives the raw outputs [M, B, A, K].

        Args:
            obs: As for `encode`.
            noise: From ``draw_noise(network.head.layers, ...)``, or None for the mean weights.
            fractions: [B, K], for implicit quantiles.
            activations: It is filled in. If it already holds an encoding of `obs`, that is used.
        """
        activations = activations or Activations()
        if activations.obs is not obs:
            activations.obs, activations.encoded = obs, self.encode(obs)
        rows = [flatten(encoded) for encoded in activations.encoded]
        features = torch.stack(rows) if len(rows) > 1 else rows[0][None]
        return self.head(features, noise or {}, fractions, activations.streams)
