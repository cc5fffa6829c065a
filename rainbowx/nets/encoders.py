"""Encoders: modules from a float batch to a feature map [B, C, H, W] or a vector [B, F]."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, prod

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from rainbowx.errors import InputError

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Mnih et al. 2015."""
DATA_EFFICIENT = ((32, 5, 5), (64, 5, 5))
"""van Hasselt et al. 2019."""


class Encoder(nn.Module):
    """One member's encoder. `layers` is the module that an encoder factory returned."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def conv_encoder(shape: Sequence[int], layers: Sequence[Sequence[int]] = NATURE) -> nn.Sequential:
    """Unpadded convolutions with ReLU, each given as (channels, size, stride)."""
    in_channels, side = shape[0], min(shape[1:])
    modules: list[nn.Module] = []
    for channels, size, stride in layers:
        if side < size:
            raise InputError(
                f"Frames of {shape[1]}×{shape[2]} are too small for the convolutions "
                f"{[list(layer) for layer in layers]}. Set env.size, or another encoder."
            )
        modules += [nn.Conv2d(in_channels, channels, size, stride), nn.ReLU()]
        in_channels, side = channels, (side - size) // stride + 1
    return nn.Sequential(*modules)


def mlp_encoder(shape: Sequence[int], layers: Sequence[int]) -> nn.Sequential:
    """Dense layers with ReLU over the flattened observation."""
    modules: list[nn.Module] = [nn.Flatten()]
    for in_features, out_features in pairwise([prod(shape), *layers]):
        modules += [nn.Linear(in_features, out_features), nn.ReLU()]
    return nn.Sequential(*modules)


def impala_encoder(
    shape: Sequence[int], width: int, spectral: bool, pool: int | None
) -> nn.Sequential:
    """The residual network of Espeholt et al. 2018, pooled as in Clark et al. 2025."""
    modules: list[nn.Module] = []
    for in_channels, channels in pairwise([shape[0], 16 * width, 32 * width, 32 * width]):
        modules += [
            nn.Conv2d(in_channels, channels, 3, padding=1),
            nn.MaxPool2d(3, stride=2, padding=1),
            Residual(channels, spectral),
            Residual(channels, spectral),
        ]
    modules.append(nn.ReLU())
    if pool is not None and all(ceil(side / 8) == 2 * pool - 1 for side in shape[1:]):
        # These are the adaptive pool's windows, and only this form is deterministic on a GPU.
        modules.append(nn.MaxPool2d(3, stride=2, padding=1))
    elif pool is not None:
        modules.append(nn.AdaptiveMaxPool2d(pool))
    return nn.Sequential(*modules)


class Residual(nn.Module):
    """Two convolutions, each after a ReLU, with a skip connection around them."""

    def __init__(self, channels: int, spectral: bool) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.first = spectral_norm(first) if spectral else first
        self.second = spectral_norm(second) if spectral else second
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.activation(self.first(self.activation(x))))


def flatten(encoded: Tensor) -> Tensor:
    """[B, F]. A map is read with channels fastest, as it lies in memory, which saves a copy."""
    return (encoded.permute(0, 2, 3, 1) if encoded.dim() == 4 else encoded).flatten(1)
