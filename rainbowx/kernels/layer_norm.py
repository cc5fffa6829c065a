"""A layer norm and the ReLU after it, in one pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels
from rainbowx.kernels.calls import array, empty, launch


class RectifiedLayerNorm(torch.autograd.Function):
    """Of x [M, R, size], with a gain and a bias [M, 1, size]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        y = empty(x.shape)
        launch(_kernels.layer_norm, *map(array, (x, gain, bias, y)))
        ctx.save_for_backward(x, gain, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor, ...]:
        x, gain, y = ctx.saved_tensors
        gradients = empty(x.shape), empty(gain.shape), empty(gain.shape)
        launch(_kernels.layer_norm_gradients, *map(array, (x, gain, y, above, *gradients)))
        return gradients
