"""Dense layers that skip zeros, and never store a noisy weight matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels


def linear(x: Tensor, parameters: Sequence[Tensor], noise: Tensor | None) -> Tensor:
    """[M, R, in] -> [M, R, out], for weight, bias and, under noise [M, D, in + out], their σs.

    There is a gradient only for D = 1.
    """
    if torch.is_grad_enabled():
        return _Linear.apply(noise, x, *parameters)
    return torch.from_numpy(_kernels.linear(*_arguments(noise, x, *parameters)))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.arguments = _arguments(*tensors)
        return torch.from_numpy(_kernels.linear(*ctx.arguments))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if any has changed since the forward pass.
        threads, x, parameters, noise = ctx.arguments
        of_x = ctx.needs_input_grad[1]
        above = gradient.contiguous().numpy()
        arrays = _kernels.linear_gradients(threads, x, parameters, noise, above, of_x)
        return (None,) * (2 - of_x) + tuple(map(torch.from_numpy, arrays))


def _arguments(noise: Tensor | None, *tensors: Tensor) -> tuple[int, Any, list[Any], Any]:
    x, *parameters = (tensor.contiguous().numpy() for tensor in tensors)
    draws = None if noise is None else noise.contiguous().numpy()
    return torch.get_num_threads(), x, parameters, draws
