"""Encoders: from `Inputs` to a feature map [B, C, H, W] or a vector [B, F]."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from rainbowx import kernels
from rainbowx.errors import InputError
from rainbowx.kernels import convolution
from rainbowx.kernels.convolution import Stage, Stages
from rainbowx.nets.inputs import Inputs

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
DATA_EFFICIENT = ((32, 5, 5), (64, 5, 5))


class Encoder(nn.Module):
    """Any module that maps float32 observations to features."""

    rectifies = False
    """Whether the features are known to come straight from a ReLU."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, inputs: Inputs) -> Tensor:
        return self.layers(inputs.values)


class _StagedEncoder(Encoder):
    """Layers of which the CPU's kernel can compute the convolutions, described as `stages`."""

    layers: nn.Sequential

    def __init__(self, layers: nn.Sequential, channels: int, stages: Stages) -> None:
        super().__init__(layers)
        self.rectifies = bool(stages)
        self._stages = stages if convolution.repays(channels, stages) else None

    def forward(self, inputs: Inputs) -> Tensor:
        usable = convolution.readable(inputs.raw) and kernels.accept(
            next(self.parameters(), inputs.raw)
        )
        if self._stages is None or not usable:
            return super().forward(inputs)
        own = [module for module in self.layers.modules() if isinstance(module, nn.Conv2d)]
        parameters = [cast(Tensor, p) for module in own for p in (module.weight, module.bias)]
        encoded = convolution.convolve(inputs.patches(self._stages), parameters)
        # The kernel ends in ReLU, which commutes with a last max-pool.
        last = self.layers[-2]
        return last(encoded) if isinstance(last, nn.AdaptiveMaxPool2d) else encoded


class ConvEncoder(_StagedEncoder):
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
        stages = (Stage(own[1], own[2], rectifies=index > 0) for index, own in enumerate(layers))
        super().__init__(nn.Sequential(*modules), shape[0], tuple(stages))


class MlpEncoder(Encoder):
    """Dense layers with ReLU over the flattened observation."""

    def __init__(self, size: int, layers: Sequence[int]) -> None:
        modules: list[nn.Module] = [nn.Flatten()]
        for in_features, out_features in pairwise([size, *layers]):
            modules += [nn.Linear(in_features, out_features), nn.ReLU(inplace=True)]
        super().__init__(nn.Sequential(*modules))
        self.rectifies = bool(layers)


class ImpalaEncoder(_StagedEncoder):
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
        residual = (Stage(3, 1, 1, rectifies=True), Stage(3, 1, 1, rectifies=True, skips=True))
        block = (Stage(3, 1, 1), Stage(3, 2, 1, pools=True), *residual, *residual)
        super().__init__(nn.Sequential(*modules, nn.ReLU()), shape[0], block * 3)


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
