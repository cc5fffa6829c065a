"""Convolutions with ReLU over uint8 images, computed once for each distinct receptive field."""

from collections.abc import Sequence
from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels
from rainbowx._kernels import Patches

__all__ = ["Patches", "Windows", "convolve", "find_patches", "suits"]

Windows = tuple[tuple[int, int], ...]
"""Each layer's kernel and stride."""

_MIN_CELL_PIXELS = 16


def suits(channels: int, windows: Windows) -> bool:
    """Whether the first layer's windows are made of cells large enough to be worth looking up."""
    return bool(windows) and channels * gcd(*windows[0]) ** 2 >= _MIN_CELL_PIXELS


def find_patches(raw: Tensor, center: Tensor | None, scale: float, windows: Windows) -> Patches:
    """The distinct receptive fields of ``(raw - center) * scale``, for uint8 [B, C, H, W]."""
    mean = None if center is None else center.float().expand(raw.shape[1:]).contiguous().numpy()
    return Patches(torch.get_num_threads(), raw.contiguous().numpy(), mean, scale, windows)


def convolve(patches: Patches, parameters: Sequence[Tensor]) -> Tensor:
    """[B, C, H, W], channels-last in memory, from each layer's weight and bias in turn."""
    if torch.is_grad_enabled():
        return _Convolve.apply(patches, *parameters)
    return _channels_first(_forward(patches, parameters).output)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Patches, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(*parameters)
        ctx.convolution = _forward(patches, parameters)
        return _channels_first(ctx.convolution.output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if any has changed since the forward pass.
        arrays = ctx.convolution.gradients(torch.get_num_threads(), _channels_last(gradient))
        return None, *map(_channels_first, arrays)


def _forward(patches: Patches, parameters: Sequence[Tensor]) -> _kernels.Convolution:
    arrays = [_channels_last(parameter) for parameter in parameters]
    return _kernels.Convolution(torch.get_num_threads(), patches, arrays)


def _channels_last(tensor: Tensor) -> Any:
    if tensor.dim() == 1:
        return tensor.contiguous().numpy()
    return tensor.contiguous(memory_format=torch.channels_last).numpy().transpose(0, 2, 3, 1)


def _channels_first(array: Any) -> Tensor:
    return torch.from_numpy(array.transpose(0, 3, 1, 2) if array.ndim == 4 else array)
