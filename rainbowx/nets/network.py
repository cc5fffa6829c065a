"""The whole network: an input layer, an encoder for each member, and the members' heads."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rainbowx.nets.encoders import Encoder, flatten
from rainbowx.nets.heads import Head, HeadShape
from rainbowx.nets.inputs import InputLayer, Inputs

EncoderFactory = Callable[[tuple[int, ...]], nn.Module]
"""Builds a module for float32 input of the given shape: (C, H, W) or (D,), after the batch axis."""


class Network(nn.Module):
    """M independent Q-networks that share nothing but their input layer. Usually M is 1.

    `outputs` and `cosines` are those of the kind of return: see `rainbowx.learning.returns`.
    Observations become ``(obs - center) * input_scale``, with a centre only if `centered`, and
    then a gain for each number if `ranged`. Both are set through `input`.
    """

    def __init__(
        self,
        stack_shape: Sequence[int],
        actions: int,
        encoder: EncoderFactory,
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
        self.input = InputLayer(
            stack_shape[0], tuple(stack_shape[1:]), input_scale, centered, ranged
        )
        modules = [encoder(self.input.shape) for _ in range(members)]
        self.encoders = nn.ModuleList(
            module if isinstance(module, Encoder) else Encoder(module) for module in modules
        )
        self.encoders.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()
        with torch.no_grad():
            encoded = self.encoders[0](self.input(torch.zeros(1, *stack_shape)))
        self.encoded_shape = tuple(encoded.shape[1:])
        # A user's subclass may do anything after the ReLU.
        first = self.encoders[0]
        rectified = type(first).__module__ == Encoder.__module__ and bool(first.rectifies)
        self.head = Head(members, encoded.numel(), actions, outputs, head, cosines, rectified)

    def encode(self, inputs: Sequence[Inputs]) -> list[Tensor]:
        """Each member's encoding of its own batch, or of the only batch given."""
        batches = list(inputs) * (self.members // len(inputs))
        return [encoder(batch) for encoder, batch in zip(self.encoders, batches, strict=True)]

    def forward(
        self, obs: Tensor, noise: Tensor | None = None, fractions: Tensor | None = None
    ) -> Tensor:
        """obs [B, history, *frame_shape] -> [M, B, A, K]."""
        return self.head.bind(noise)(stack_features(self.encode([self.input(obs)])), fractions)


def stack_features(encoded: Sequence[Tensor]) -> Tensor:
    """The members' encodings as [M, B, F]."""
    rows = [flatten(member) for member in encoded]
    return torch.stack(rows) if len(rows) > 1 else rows[0][None]
