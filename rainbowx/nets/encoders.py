"""Encoders: from `Inputs` to a feature map [B, C, H, W] or a vector [B, F]."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from rainbowx import kernels
from rainbowx.errors import InputError
from rainbowx.kernels import convolution
from rainbowx.nets.inputs import Inputs

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
DATA_EFFICIENT = ((32, 5, 5), (64, 5, 5))


class Encoder(nn.Module):
    """Any module that maps float32 observations to features."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, inputs: Inputs) -> Tensor:
        return self.layers(inputs.values)


class ConvEncoder(Encoder):
    """Unpadded convolutions with ReLU, each given as (channels, kernel, stride)."""

    def __init__(self, shape: Sequence[int], layers: Sequence[Sequence[int]] = NATURE) -> None:
        channels, side = shape[0], min(shape[1:])
        modules: list[nn.Module] = []
        for out_channels, kernel, stride in layers:
            if side < kernel:
                raise InputError(
                    f"Frames of {shape[1]}×{shape[2]} are too small for the convolutions "
                    f"{[list(layer) for layer in layers]}. Set env.size, or another encoder."
                )
            modules += [nn.Conv2d(channels, out_channels, kernel, stride), nn.ReLU(inplace=True)]
            channels, side = out_channels, (side - kernel) // stride + 1
        super().__init__(nn.Sequential(*modules))
        self._windows = tuple((kernel, stride) for _, kernel, stride in layers)
        self._suits_kernel = convolution.suits(shape[0], self._windows)

    def forward(self, inputs: Inputs) -> Tensor:
        if self._suits_kernel and kernels.accept(inputs.raw, torch.uint8):
            parameters = [p for layer in self.layers.children() for p in layer.parameters(False)]
            if kernels.accept(parameters[0]):
                return convolution.convolve(inputs.patches(self._windows), parameters)
        return super().forward(inputs)


class MlpEncoder(Encoder):
    """Dense layers with ReLU over the flattened observation."""

    def __init__(self, size: int, layers: Sequence[int]) -> None:
        modules: list[nn.Module] = [nn.Flatten()]
        for in_features, out_features in pairwise([size, *layers]):
            modules += [nn.Linear(in_features, out_features), nn.ReLU(inplace=True)]
        super().__init__(nn.Sequential(*modules))


class ImpalaEncoder(Encoder):
    """The residual network of Espeholt et al. 2018, pooled to `pool`×`pool` as in BTR."""

    def __init__(
        self, shape: Sequence[int], width: int = 2, spectral: bool = True, pool: int | None = 6
    ) -> None:
        modules: list[nn.Module] = []
        for in_channels, channels in pairwise([shape[0], 16 * width, 32 * width, 32 * width]):
            modules += [
                nn.Conv2d(in_channels, channels, 3, padding=1),
                nn.MaxPool2d(3, stride=2, padding=1),
                _Residual(channels, spectral),
                _Residual(channels, spectral),
            ]
        if pool is not None:
            modules.append(nn.AdaptiveMaxPool2d(pool))
        super().__init__(nn.Sequential(*modules, nn.ReLU()))


class _Residual(nn.Module):
    def __init__(self, channels: int, spectral: bool) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.first = spectral_norm(first) if spectral else first
        self.second = spectral_norm(second) if spectral else second

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


def flatten(encoded: Tensor) -> Tensor:
    """[B, F]. A map is read with channels fastest, as it lies in memory, which saves a copy."""
    return (encoded.permute(0, 2, 3, 1) if encoded.dim() == 4 else encoded).flatten(1)
