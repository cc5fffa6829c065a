"""The head: from features to K numbers for each action."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx import kernels
from rainbowx.kernels.layer_norm import RectifiedLayerNorm
from rainbowx.nets.linear import Layer, Linear, bind_all

Dueling = Literal["none", "separate", "shared"]


@dataclass(frozen=True)
class HeadShape:
    """How a head is built."""

    hidden: int = 512
    dueling: Dueling = "separate"
    """Value and advantage each have a hidden layer ("separate"), or read one ("shared")."""
    sigma: float | None = 0.1
    """σ₀ of the noisy layers; None for plain ones."""
    layer_norm: bool = False
    output_gain: float = 1.0
    """Scales the output layers' initial weights."""


class Head(nn.Module):
    """[M, B, F] -> [M, B, A, K]. With `cosines`, K counts the quantile fractions asked for."""

    def __init__(
        self,
        members: int,
        features: int,
        actions: int,
        outputs: int,
        shape: HeadShape,
        cosines: int | None = None,
        rectified: bool = False,
    ) -> None:
        super().__init__()
        self.actions = actions
        streams = 2 if shape.dueling == "separate" else 1
        self.hidden = nn.ModuleList(
            Linear(members, features, shape.hidden, shape.sigma, rectified=rectified)
            for _ in range(streams)
        )
        self.norms = nn.ModuleList(
            _NormThenReLU(members, shape.hidden) if shape.layer_norm else nn.ReLU()
            for _ in range(streams)
        )
        self.output = output_layers(members, actions, outputs, shape)
        self.embedding = None if cosines is None else _FractionEmbedding(members, cosines, features)

    @property
    def layers(self) -> list[Linear]:
        """The layers that may be noisy, in the order in which they share a draw."""
        return cast(list[Linear], [*self.hidden, *self.output])

    def bind(self, noise: Tensor | None) -> "BoundHead":
        """The head under one draw of `draw_noise(head.layers, ...)`, for any number of passes."""
        return BoundHead(self, bind_all(self.layers, noise))


class BoundHead:
    """A head whose noise is fixed."""

    def __init__(self, head: Head, layers: list[Layer]) -> None:
        self._head = head
        self._hidden, self._output = layers[: len(head.hidden)], layers[len(head.hidden) :]

    def __call__(self, features: Tensor, fractions: Tensor | None = None) -> Tensor:
        """features [M, B, F] and, for implicit quantiles, fractions [B, K] -> [M, B, A, K]."""
        return self.outputs(self.streams(features, fractions), fractions)

    def streams(self, features: Tensor, fractions: Tensor | None = None) -> list[Tensor]:
        """The hidden activations: [M, B, H] each, or [M, B·K, H] with fractions."""
        if self._head.embedding is not None:
            features = (features[:, :, None] * self._head.embedding(fractions)).flatten(1, 2)
        pairs = zip(self._hidden, self._head.norms, strict=True)
        return [norm(layer(features)) for layer, norm in pairs]

    def outputs(self, streams: list[Tensor], fractions: Tensor | None = None) -> Tensor:
        raw = apply_output_layers(self._output, streams, self._head.actions)
        return raw if fractions is None else raw.squeeze(-1).unflatten(1, fractions.shape).mT


def output_layers(members: int, actions: int, outputs: int, shape: HeadShape) -> nn.ModuleList:
    """The value layer, if the head is dueling, and the layer for all actions."""
    sizes = [actions * outputs] if shape.dueling == "none" else [outputs, actions * outputs]
    return nn.ModuleList(
        Linear(members, shape.hidden, size, shape.sigma, shape.output_gain, rectified=True)
        for size in sizes
    )


def apply_output_layers(layers: Sequence[Layer], streams: list[Tensor], actions: int) -> Tensor:
    """[M, B, A, K], in float32 whatever the layers compute in."""
    advantage = layers[-1](streams[-1]).float().unflatten(-1, (actions, -1))
    if len(layers) == 1:
        return advantage
    return advantage + (layers[0](streams[0])[:, :, None] - advantage.mean(2, keepdim=True))


class _NormThenReLU(nn.Module):
    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, size))
        self.bias = nn.Parameter(torch.zeros(members, 1, size))

    def forward(self, x: Tensor) -> Tensor:
        if kernels.accept(x):
            return RectifiedLayerNorm.apply(x, self.weight, self.bias)
        if len(self.weight) == 1:
            own = self.weight.flatten(), self.bias.flatten()
            return functional.layer_norm(x, x.shape[-1:], *own).relu()
        return torch.addcmul(self.bias, functional.layer_norm(x, x.shape[-1:]), self.weight).relu_()


class _FractionEmbedding(nn.Module):
    """ReLU(W cos(π i τ) + b) for i = 0 .. cosines − 1 (Dabney et al. 2018)."""

    frequencies: Tensor

    def __init__(self, members: int, cosines: int, features: int) -> None:
        super().__init__()
        self.linear = Linear(members, cosines, features)
        self.register_buffer("frequencies", pi * torch.arange(cosines), persistent=False)

    def forward(self, fractions: Tensor) -> Tensor:
        """[B, K] -> [M, B, K, F]."""
        waves = (fractions.reshape(1, -1, 1) * self.frequencies).cos()
        waves = waves.expand(len(self.linear.weight), -1, -1)
        # The waves have no zeros for the CPU's kernel to skip.
        sums = torch.baddbmm(self.linear.bias, waves, self.linear.weight.mT)
        return sums.relu_().unflatten(1, fractions.shape)
