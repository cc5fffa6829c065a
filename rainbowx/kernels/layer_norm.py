"""A layer norm and the ReLU after it, in one pass."""

from typing import Any

import torch
from torch import Tensor

from rainbowx import _kernels
from rainbowx.kernels.calls import (
    Workspace,
    array,
    empty,
    launch,
    needs_plain_backward,
    plain_gradients,
    readable,
)
from rainbowx.nets.heads import LayerNormReLU, layer_norm_relu


def forward(workspace: Workspace, layer: LayerNormReLU, x: Tensor) -> Tensor:
    """For `LayerNormReLU.forward`."""
    weight, bias = layer.weight, layer.bias
    fits = x.dim() == 3 and weight.shape == bias.shape == (x.shape[0], 1, x.shape[2])
    function = _LayerNormReLU.apply if fits and readable(x, weight, bias) else layer_norm_relu
    return function(x, weight, bias)


class _LayerNormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = empty(x.shape)
        launch(_kernels.layer_norm, *map(array, (x, weight, bias, y)))
        ctx.save_for_backward(x, weight, bias, y)
        ctx.ends_in_relu = True
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, y = ctx.saved_tensors
        if needs_plain_backward(grad_output):
            return tuple(plain_gradients(layer_norm_relu, (x, weight, bias), grad_output))
        gradients = empty(x.shape), empty(weight.shape), empty(bias.shape)
        launch(_kernels.layer_norm_gradients, *map(array, (x, weight, y, grad_output, *gradients)))
        return gradients
