"""The head: from features to K numbers for each action."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx.config import agent as settings
from rainbowx.nets.linear import Linear, Noise, apply_layer

_DEFAULT = settings.NetworkSettings.model_construct()


@dataclass(frozen=True)
class HeadShape:
    """How a head is built."""

    hidden: int = _DEFAULT.hidden
    """The width of the hidden layer."""
    dueling: settings.Dueling = _DEFAULT.dueling
    """Value and advantage each have a hidden layer ("separate"), or read one ("shared")."""
    sigma: float | None = _DEFAULT.sigma
    """σ₀ of the noisy layers, or None for plain ones."""
    layer_norm: bool = _DEFAULT.layer_norm
    """Whether a layer norm comes before the hidden layer's ReLU."""
    output_gain: float = _DEFAULT.output_gain
    """Scales the output layers' initial weights."""


class Head(nn.Module):
    """A hidden layer and an output layer, with the dueling streams of Wang et al. 2016.

    Args:
        members: M, the number of ensemble members.
        features: F, the size of the encoder's output.
        actions: A, the number of actions.
        outputs: K, the number of outputs for each action.
        shape: The widths and kinds of the layers.
        cosines: For implicit quantiles, the size of a fraction's embedding.
    """

    def __init__(
        self,
        members: int,
        features: int,
        actions: int,
        outputs: int,
        shape: HeadShape,
        cosines: int | None = None,
    ) -> None:
        super().__init__()
        self.actions, self.outputs = actions, outputs
        streams = range(2 if shape.dueling == "separate" else 1)
        self.hidden = nn.ModuleList(
            Linear(members, features, shape.hidden, shape.sigma) for _ in streams
        )
        self.norms = nn.ModuleList(
            LayerNormReLU(members, shape.hidden) if shape.layer_norm else nn.ReLU() for _ in streams
        )
        self.output = output_layers(members, actions, outputs, shape)
        self.embedding = None if cosines is None else FractionEmbedding(members, cosines, features)

    @property
    def layers(self) -> list[nn.Module]:
        """The layers that may be noisy."""
        return [*self.hidden, *self.output]

    def forward(
        self,
        features: Tensor,
        noise: Noise,
        fractions: Tensor | None = None,
        streams: list[Tensor] | None = None,
    ) -> Tensor:
        """Gives [M, B, A, K].

        Args:
            features: [M, B, F].
            noise: From ``draw_noise(head.layers, ...)``, or empty for the mean weights.
            fractions: [B, K], for implicit quantiles.
            streams: If given, it is filled with the hidden activations, [M, B, H] each.
        """
        if self.embedding is not None:
            features = (features[:, :, None] * self.embedding(fractions)).flatten(1, 2)
        pairs = zip(self.hidden, self.norms, strict=True)
        hidden = [norm(apply_layer(layer, features, noise)) for layer, norm in pairs]
        if streams is not None:
            streams[:] = hidden
        raw = apply_output_layers(self.output, hidden, noise, self.actions)
        return raw if fractions is None else raw.squeeze(-1).unflatten(1, fractions.shape).mT


def output_layers(members: int, actions: int, outputs: int, shape: HeadShape) -> nn.ModuleList:
    """The value layer, if the head is dueling, and the layer for all actions."""
    sizes = [actions * outputs] if shape.dueling == "none" else [outputs, actions * outputs]
    return nn.ModuleList(
        Linear(members, shape.hidden, size, shape.sigma, shape.output_gain) for size in sizes
    )


def apply_output_layers(
    layers: nn.ModuleList, streams: Sequence[Tensor], noise: Noise, actions: int
) -> Tensor:
    """[M, B, A, K], in at least float32 even under autocast."""
    advantage = apply_layer(layers[-1], streams[-1], noise).unflatten(-1, (actions, -1))
    if advantage.dtype != torch.float64:
        advantage = advantage.float()
    if len(layers) == 1:
        return advantage
    value = apply_layer(layers[0], streams[0], noise)[:, :, None]
    return advantage + (value - advantage.mean(2, keepdim=True))


class LayerNormReLU(nn.Module):
    """A layer norm (Ba et al. 2016) with weights for each member, then ReLU."""

    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, size))
        self.bias = nn.Parameter(torch.zeros(members, 1, size))

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm_relu(x, self.weight, self.bias)


def layer_norm_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x [M, R, H], with weight and bias [M, 1, H]."""
    if len(weight) == 1:
        return functional.layer_norm(x, x.shape[-1:], weight.flatten(), bias.flatten()).relu()
    return torch.addcmul(bias, functional.layer_norm(x, x.shape[-1:]), weight).relu_()


class FractionEmbedding(nn.Module):
    """ReLU(W cos(π i τ) + b) for i = 0 .. cosines − 1 (Dabney et al. 2018)."""

    frequencies: Tensor

    def __init__(self, members: int, cosines: int, features: int) -> None:
        super().__init__()
        self.members = members
        self.linear = Linear(members, cosines, features)
        self.register_buffer("frequencies", pi * torch.arange(cosines), persistent=False)

    def forward(self, fractions: Tensor) -> Tensor:
        """[B, K] -> [M, B, K, F]."""
        cosines = (fractions.reshape(1, -1, 1) * self.frequencies).cos()
        return (
            self.linear(cosines.expand(self.members, -1, -1)).relu().unflatten(1, fractions.shape)
        )
