"""Dense layers, plain or noisy, with one set of weights for each ensemble member."""

from collections.abc import Iterable
from math import sqrt

import torch
from torch import Tensor, nn

Noise = dict[nn.Module, Tensor]
"""Each noisy layer's noise, [M, D, in + out] for D draws. Any other layer uses its mean weights."""


class Linear(nn.Module):
    """[M, R, in] -> [M, R, out]. With `sigma`, it has factorised noise (Fortunato et al. 2018)."""

    def __init__(
        self,
        members: int,
        in_features: int,
        out_features: int,
        sigma: float | None = None,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.noisy = sigma is not None
        bound = gain / sqrt(in_features)
        weight = torch.empty(members, out_features, in_features).uniform_(-bound, bound)
        # The product reads the transpose, so that is what lies contiguously in memory.
        weight = weight.mT.contiguous().mT
        bias = torch.empty(members, 1, out_features).uniform_(-bound, bound)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full_like(weight, sigma / sqrt(in_features)))
            self.bias_sigma = nn.Parameter(torch.full_like(bias, sigma / sqrt(out_features)))

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            return linear(x, self.weight, self.bias)
        return noisy_linear(x, self.weight, self.bias, self.weight_sigma, self.bias_sigma, noise)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x [M, R, in], weight [M, out, in] and bias [M, 1, out] -> [M, R, out]."""
    # On a GPU, only addmm with a vector adds the bias without a second launch.
    if len(weight) == 1:
        return torch.addmm(bias.flatten(), x.squeeze(0), weight.mT.squeeze(0))[None]
    # One output's gradient is an outer product, for which a GPU would need Triton's C compiler.
    if weight.shape[1] == 1:
        return (x * weight).sum(-1, keepdim=True) + bias
    return torch.baddbmm(bias, x, weight.mT)


def noisy_linear(
    x: Tensor, weight: Tensor, bias: Tensor, weight_sigma: Tensor, bias_sigma: Tensor, noise: Tensor
) -> Tensor:
    """`linear` under noise [M, D, in + out]. Each draw serves one of D equal groups of rows."""
    noise_in, noise_out = noise.split([weight.shape[2], weight.shape[1]], dim=-1)
    bias = torch.addcmul(bias, bias_sigma, noise_out)
    if noise.shape[1] == 1:
        return linear(
            x, torch.addcmul(weight.mT, weight_sigma.mT, noise_in.mT * noise_out).mT, bias
        )
    # Noise on the activations takes two products, but no weight matrix for each draw.
    groups = (noise.shape[1], -1)
    spread = (x.unflatten(1, groups) * noise_in[:, :, None]).flatten(1, 2) @ weight_sigma.mT
    mean = (x @ weight.mT).unflatten(1, groups) + bias[:, :, None]
    return torch.addcmul(mean, spread.unflatten(1, groups), noise_out[:, :, None]).flatten(1, 2)


def noisy_layers(layers: Iterable[nn.Module]) -> list[Linear]:
    return [layer for layer in layers if isinstance(layer, Linear) and layer.noisy]


def draw_noise(layers: Iterable[nn.Module], draws: int, generator: torch.Generator) -> Noise:
    """sign(ε)·√|ε| with normal ε, for the noisy ones among `layers`."""
    if not (noisy := noisy_layers(layers)):
        return {}
    sizes, bias = [layer.in_features + layer.out_features for layer in noisy], noisy[0].bias
    normal = torch.randn(len(bias), draws, sum(sizes), generator=generator, device=bias.device)
    noise = normal.abs().sqrt_().copysign_(normal)
    return dict(zip(noisy, noise.split(sizes, dim=-1), strict=True))


def apply_layer(layer: nn.Module, x: Tensor, noise: Noise) -> Tensor:
    return layer(x, noise[layer]) if layer in noise else layer(x)
