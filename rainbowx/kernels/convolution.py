"""Stacks of convolutions over images, computed once for each distinct receptive field."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels
from rainbowx.kernels import accept
from rainbowx.kernels.calls import array, empty, launch

_MIN_CELL_PIXELS = 16


class Stage(NamedTuple):
    """A convolution, or a max-pool."""

    kernel: int
    stride: int
    padding: int = 0
    pools: bool = False
    rectifies: bool = False
    """Its input goes through ReLU first."""
    skips: bool = False
    """The input of the stage before is added to its output."""


Stages = tuple[Stage, ...]


@dataclass(frozen=True)
class Patches:
    """The distinct receptive fields of a batch."""

    search: _kernels.Patches
    places: tuple[int, int, int]
    """The batch, height and width of the last layer's output."""


def readable(raw: Tensor) -> bool:
    return (accept(raw, torch.uint8) or accept(raw)) and not raw.requires_grad


def repays(channels: int, stages: Stages) -> bool:
    """Whether the first windows are made of cells worth looking up, or are little of the work."""
    cell_pixels = channels * gcd(stages[0].kernel, stages[0].stride) ** 2 if stages else 0
    return cell_pixels >= _MIN_CELL_PIXELS or any(stage.skips for stage in stages)


def find_patches(raw: Tensor, center: Tensor | None, scale: float, stages: Stages) -> Patches:
    """Those of ``(raw - center) * scale``, for [B, C, H, W]."""
    mean = None if center is None else array(center.float().expand(raw.shape[1:]))
    search = _kernels.Patches(array(raw), mean, scale, stages)
    launch(search.find, torch.get_num_threads())
    batch, _, height, width = raw.shape
    for kernel, stride, padding, *_ in stages:
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
    return Patches(search, (batch, height, width))


def convolve(patches: Patches, parameters: Sequence[Tensor]) -> Tensor:
    """[B, C, H, W], channels-last in memory, after a last ReLU.

    `parameters` has each convolution's weight and bias in turn.
    """
    if torch.is_grad_enabled():
        return _Convolve.apply(patches, *parameters)
    return _forward(_kernels.Convolution(), patches, parameters, keep=False)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Patches, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(*parameters)
        ctx.convolution = _kernels.Convolution()
        return _forward(ctx.convolution, patches, parameters, keep=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [empty(_channels_last(parameter).shape) for parameter in ctx.saved_tensors]
        arrays = [gradient.numpy() for gradient in gradients]
        launch(
            ctx.convolution.backward, torch.get_num_threads(), array(_channels_last(above)), arrays
        )
        return None, *map(_channels_first, gradients)


def _forward(
    convolution: _kernels.Convolution, patches: Patches, parameters: Sequence[Tensor], keep: bool
) -> Tensor:
    arrays = [array(_channels_last(parameter)) for parameter in parameters]
    output, threads = empty((*patches.places, len(parameters[-1]))), torch.get_num_threads()
    launch(convolution.forward, threads, patches.search, arrays, output.numpy(), keep)
    return _channels_first(output)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def _channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor
