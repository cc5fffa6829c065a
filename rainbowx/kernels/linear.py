"""Dense layers that skip zeros, and never store a noisy weight matrix."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels
from rainbowx.kernels.calls import array, empty, launch


@dataclass(frozen=True)
class Factors:
    """The gradient of a layer's weights, as the small matrices whose product it is."""

    weights: Sequence[Tensor]
    """The means and, for a noisy layer, the σs."""
    arrays: tuple[Any, Any, Any]
    """The input, the noise, and the gradient of the output."""

    def multiplied(self) -> list[Tensor]:
        """The gradient of each of `weights`."""
        gradients = [empty(weight.mT.shape) for weight in self.weights]
        arrays = [gradient.numpy() for gradient in gradients]
        launch(_kernels.linear_weight_gradient, torch.get_num_threads(), *self.arrays, arrays)
        return [gradient.mT for gradient in gradients]

    @property
    def compact(self) -> bool:
        """Whether to keep the factors: the norm then costs rows² × (in + out), and not a pass."""
        rows, (outputs, inputs) = self.arrays[0].shape[1], self.weights[0].shape[1:]
        in_place = all(weight.mT.is_contiguous() for weight in self.weights)
        return in_place and 4 * rows * (inputs + outputs) <= inputs * outputs


_step = ContextVar[tuple[set[Tensor], list[Factors]] | None]("step", default=None)


@contextmanager
def for_a_step(factorable: Collection[Tensor]) -> Iterator[list[Factors]]:
    """For a backward pass of which only the parameters' gradients are read.

    Those of large `factorable` weights do not reach autograd, but are listed as factors.
    """
    found: list[Factors] = []
    token = _step.set((set(factorable), found))
    try:
        yield found
    finally:
        _step.reset(token)


def linear(
    x: Tensor, parameters: Sequence[Tensor], noise: Tensor | None, rectified: bool
) -> Tensor:
    """[M, R, in] -> [M, R, out], for weight, bias and, under noise [M, D, in + out], their σs.

    There is a gradient only for D = 1. If x is `rectified`, none gets through any of its zeros.
    """
    if torch.is_grad_enabled():
        return _Linear.apply(rectified, noise, x, *parameters)
    return _forward(_inputs(x, noise), parameters)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rectified: bool, noise: Tensor | None, x: Tensor, *own: Tensor) -> Tensor:
        ctx.save_for_backward(noise, x, *own)
        ctx.rectified, ctx.inputs = rectified, _inputs(x, noise)
        return _forward(ctx.inputs, own)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        (_, x, *parameters), step = ctx.saved_tensors, _step.get()
        factors = Factors(parameters[::2], (*ctx.inputs, array(above)))
        below = None
        if ctx.needs_input_grad[2]:
            below, threads = empty(x.shape), torch.get_num_threads()
            own = (_matrices(factors.weights), ctx.rectified and step is not None, below.numpy())
            launch(_kernels.linear_input_gradient, threads, *factors.arrays, *own)
        biases = [empty(bias.shape) for bias in parameters[1::2]]
        launch(_kernels.linear_bias_gradient, *factors.arrays, [bias.numpy() for bias in biases])
        gradients: list[Tensor | None] = [None] * len(parameters)
        gradients[1::2] = biases
        if step is not None and factors.compact and step[0].issuperset(factors.weights):
            step[1].append(factors)
        else:
            gradients[::2] = factors.multiplied()
        return None, None, below, *gradients


def _forward(inputs: tuple[Any, Any], parameters: Sequence[Tensor]) -> Tensor:
    y = empty((*inputs[0].shape[:2], parameters[0].shape[1]))
    weights, biases = _matrices(parameters[::2]), [array(bias) for bias in parameters[1::2]]
    launch(_kernels.linear, torch.get_num_threads(), *inputs, weights, biases, y.numpy())
    return y


def _inputs(x: Tensor, noise: Tensor | None) -> tuple[Any, Any]:
    return array(x), None if noise is None else array(noise)


def _matrices(weights: Sequence[Tensor]) -> list[Any]:
    return [array(weight.mT) for weight in weights]
