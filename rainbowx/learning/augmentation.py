"""Random changes to stacks of images [B, history, ..., H, W] (Kostrikov et al. 2020)."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from rainbowx.config import agent as settings

_SHIFT = settings.ShiftAugmentation.model_construct()
_INTENSITY = settings.IntensityAugmentation.model_construct()


class Augmentation(Protocol):
    """Changes each stack by a draw of its own."""

    def __call__(self, obs: Tensor, generator: torch.Generator) -> Tensor:
        """The changed stacks.

        Args:
            obs: [B, history, ..., H, W].
            generator: What to draw from.
        """


class Shift(Augmentation):
    """Moves the image by a random offset, repeating its edges.

    Args:
        pixels: The largest shift in each direction.
    """

    def __init__(self, pixels: int = _SHIFT.pixels) -> None:
        self.pixels = pixels

    def __call__(self, obs: Tensor, generator: torch.Generator) -> Tensor:
        count, (height, width) = len(obs), obs.shape[-2:]
        padded = functional.pad(obs.flatten(1, -3), [self.pixels] * 4, mode="replicate")
        top, left = torch.randint(
            2 * self.pixels + 1, (2, count, 1, 1), generator=generator, device=obs.device
        )
        # Copying whole lines is several times faster on the CPU than indexing each pixel.
        length = padded.shape[-1]
        lines = torch.arange(0, padded.numel(), length, device=obs.device).view(padded.shape[:3])
        starts = lines[..., :height] + (top * length + left)
        runs = padded.flatten().unfold(0, width, 1)
        return runs.index_select(0, starts.flatten()).view(obs.shape)


class Intensity(Augmentation):
    """Multiplies the image by 1 + scale · N(0, 1), with the normal cut off at ±2.

    Args:
        scale: The standard deviation of the gain.
    """

    def __init__(self, scale: float = _INTENSITY.scale) -> None:
        self.scale = scale

    def __call__(self, obs: Tensor, generator: torch.Generator) -> Tensor:
        shape = (len(obs), *[1] * (obs.dim() - 1))
        normal = torch.randn(shape, generator=generator, device=obs.device)
        return obs * (1 + self.scale * normal.clamp_(-2, 2))
