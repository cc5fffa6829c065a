"""Dense layers, plain or noisy, with one set of weights for each ensemble member."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt

import torch
from torch import Tensor, nn

from rainbowx import kernels
from rainbowx.kernels.linear import linear

Layer = Callable[[Tensor], Tensor]


class Linear(nn.Module):
    """[M, R, in] -> [M, R, out]. With `sigma`, the factorised noisy layer of Fortunato et al.

    An input is `rectified` if it comes from ReLU, so that no gradient gets through its zeros.
    """

    def __init__(
        self,
        members: int,
        in_features: int,
        out_features: int,
        sigma: float | None = None,
        gain: float = 1.0,
        rectified: bool = False,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.rectified = rectified
        self.noise_size = 0 if sigma is None else in_features + out_features
        bound = gain / sqrt(in_features)
        weight = torch.empty(members, out_features, in_features).uniform_(-bound, bound)
        # Each input's weights lie together in memory, so those of a zero need not be read.
        weight = weight.mT.contiguous().mT
        bias = torch.empty(members, 1, out_features).uniform_(-bound, bound)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full_like(weight, sigma / sqrt(in_features)))
            self.bias_sigma = nn.Parameter(torch.full_like(bias, sigma / sqrt(out_features)))

    def bind(self, noise: Tensor | None) -> Layer:
        """The layer under `noise` [M, D, in + out], or with its mean weights under None.

        The R rows fall into D equal runs, and each run has a draw of its own.
        """
        # The kernel has no gradient for several draws, which only acting and targets use.
        several = noise is not None and noise.shape[1] > 1
        differentiable = torch.is_grad_enabled() and self.weight.requires_grad
        if kernels.accept(self.weight) and not (several and differentiable):
            sigmas = () if noise is None else (self.weight_sigma, self.bias_sigma)
            parameters = (self.weight, self.bias, *sigmas)
            return partial(linear, parameters=parameters, noise=noise, rectified=self.rectified)
        if noise is None:
            return partial(_dense, self.weight.mT, self.bias)
        noise_in, noise_out = noise.split([self.in_features, self.out_features], dim=-1)
        bias = torch.addcmul(self.bias, self.bias_sigma, noise_out)
        if several:
            return partial(self._factorised, noise_in[:, :, None], noise_out[:, :, None], bias)
        matrix = torch.addcmul(self.weight.mT, self.weight_sigma.mT, noise_in.mT * noise_out)
        return partial(_dense, matrix, bias)

    def _factorised(self, noise_in: Tensor, noise_out: Tensor, bias: Tensor, x: Tensor) -> Tensor:
        """Noise on the activations: two products, but no weight matrix for each draw."""
        runs = (noise_in.shape[1], -1)
        spread = (x.unflatten(1, runs) * noise_in).flatten(1, 2) @ self.weight_sigma.mT
        mean = (x @ self.weight.mT).unflatten(1, runs) + bias[:, :, None]
        return torch.addcmul(mean, spread.unflatten(1, runs), noise_out).flatten(1, 2)


def _dense(matrix: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    # On a GPU, only addmm of a vector adds the bias within the product's own kernel.
    if len(matrix) == 1:
        return torch.addmm(bias.flatten(), x.squeeze(0), matrix.squeeze(0))[None]
    return torch.baddbmm(bias, x, matrix)


def draw_noise(layers: Sequence[Linear], draws: int, generator: torch.Generator) -> Tensor | None:
    """sign(ε)·√|ε| for all `layers` in one draw, [M, draws, total]; None if they are plain."""
    total = sum(layer.noise_size for layer in layers)
    if not total:
        return None
    weight = layers[0].weight
    normal = torch.randn(len(weight), draws, total, generator=generator, device=weight.device)
    return normal.abs().sqrt_().copysign_(normal)


def bind_all(layers: Sequence[Linear], noise: Tensor | None) -> list[Layer]:
    """Each of `layers` under its share of what `draw_noise` gave."""
    if noise is None:
        return [layer.bind(None) for layer in layers]
    shares = noise.split([layer.noise_size for layer in layers], dim=-1)
    return [layer.bind(share) for layer, share in zip(layers, shares, strict=True)]
