"""Dense layers that skip zeros, and never store a noisy weight matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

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
from rainbowx.nets.linear import Linear, linear, noisy_linear

# The autograd nodes that give a zero only where an input of theirs has one.
_KEEP_ZEROS = {
    f"{name}Backward0"
    for name in "AdaptiveMaxPool2D Mul Permute Stack Unsqueeze UnsafeView View".split()  # noqa: SIM905
}
_MOST_NARROW_INPUTS, _MOST_NARROW_OUTPUTS = 16, 8
_MOST_CACHED_WEIGHTS = 1 << 15
"""Up to this size, skipping zeros saves too little to beat PyTorch's gradient for the input."""


@dataclass(frozen=True)
class Factors:
    """The gradient of a layer's weights, as the small matrices whose product it is."""

    weights: Sequence[Tensor]
    """The means and, for a noisy layer, the σs."""
    arrays: tuple[Any, Any, Any]
    """The input, the noise, and the gradient of the output."""

    def multiplied(self) -> list[Tensor]:
        """The gradient of each of `weights`."""
        x, noise, grad_output = self.arrays
        if noise is None and grad_output.shape[-1] <= _MOST_NARROW_OUTPUTS:
            # The kernel's vectors run along its outputs, so it is given the transposed product.
            gradient, threads = empty(self.weights[0].shape), torch.get_num_threads()
            launch(
                _kernels.linear_weight_gradient, threads, grad_output, None, x, [gradient.numpy()]
            )
            return [gradient]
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


def forward(workspace: Workspace, layer: Linear, x: Tensor, noise: Tensor | None = None) -> Tensor:
    """For `Linear.forward`."""
    parameters = [layer.weight, layer.bias]
    if noise is not None:
        parameters += [layer.weight_sigma, layer.bias_sigma]
    if not _fits(x, parameters, noise):
        return _plain_forward(noise, x, *parameters)
    return _apply(workspace, x, parameters, noise)


def torch_forward(workspace: Workspace, layer: nn.Linear, input: Tensor) -> Tensor | None:
    """For `nn.Linear.forward`, on the few numbers that the first layer of an MLP often has."""
    if layer.in_features > _MOST_NARROW_INPUTS or is_parametrized(layer) or layer.bias is None:
        return None
    if not readable(input, layer.weight, layer.bias):
        return None
    x, parameters = input.unsqueeze(0), [layer.weight.unsqueeze(0), layer.bias[None, None]]
    return _apply(workspace, x, parameters, None).squeeze(0) if _fits(x, parameters, None) else None


def _apply(
    workspace: Workspace, x: Tensor, parameters: Sequence[Tensor], noise: Tensor | None
) -> Tensor:
    if torch.is_grad_enabled():
        return _Linear.apply(workspace, noise, x, *parameters)
    return _forward(_arrays(x, noise), parameters)


def _fits(x: Tensor, parameters: Sequence[Tensor], noise: Tensor | None) -> bool:
    if not readable(x, *parameters) or x.dim() != 3:
        return False
    members, rows, inputs = x.shape
    outputs = parameters[1].shape[-1]
    shapes = [(members, outputs, inputs), (members, 1, outputs)] * (len(parameters) // 2)
    if [parameter.shape for parameter in parameters] != shapes:
        return False
    if noise is None:
        return True
    if (
        not readable(noise)
        or noise.requires_grad
        or noise.shape[::2] != (members, inputs + outputs)
    ):
        return False
    # The kernel has no gradient for several draws, which only acting and targets use.
    draws = noise.shape[1]
    return draws == 1 or (rows % draws == 0 and not torch.is_grad_enabled())


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, workspace: Workspace, noise: Tensor | None, x: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.save_for_backward(noise, x, *parameters)
        ctx.workspace, ctx.arrays = workspace, _arrays(x, noise)
        ctx.skips_zeros = workspace.built_in and x.grad_fn is not None and _blocks_zeros(x.grad_fn)
        return _forward(ctx.arrays, parameters)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        noise, x, *parameters = ctx.saved_tensors
        if needs_plain_backward(grad_output):
            plain = partial(_plain_forward, noise)
            return None, None, *plain_gradients(plain, [x, *parameters], grad_output)
        factors, grad_input = Factors(parameters[::2], (*ctx.arrays, array(grad_output))), None
        if (
            ctx.needs_input_grad[2]
            and noise is None
            and parameters[0].numel() <= _MOST_CACHED_WEIGHTS
        ):
            grad_input = (grad_output.squeeze(0) @ parameters[0].squeeze(0)).view(x.shape)
        elif ctx.needs_input_grad[2]:
            grad_input, threads = empty(x.shape), torch.get_num_threads()
            arguments = (_matrices(factors.weights), ctx.skips_zeros, grad_input.numpy())
            launch(_kernels.linear_input_gradient, threads, *factors.arrays, *arguments)
        biases = [empty(bias.shape) for bias in parameters[1::2]]
        launch(_kernels.linear_bias_gradient, *factors.arrays, [bias.numpy() for bias in biases])
        gradients: list[Tensor | None] = [None] * len(parameters)
        gradients[1::2] = biases
        if factors.compact and ctx.workspace.factored.issuperset(factors.weights):
            ctx.workspace.factors.append(factors)
        else:
            gradients[::2] = factors.multiplied()
        return None, None, grad_input, *gradients


def _blocks_zeros(node: Any) -> bool:
    """Whether every zero that an autograd node gave came from a ReLU, which passes no gradient."""
    if node.name() in _KEEP_ZEROS:
        return all(source is None or _blocks_zeros(source) for source, _ in node.next_functions)
    return node.name() == "ReluBackward0" or getattr(node, "ends_in_relu", False)


def _forward(arrays: tuple[Any, Any], parameters: Sequence[Tensor]) -> Tensor:
    y = empty((*arrays[0].shape[:2], parameters[0].shape[1]))
    weights, biases = _matrices(parameters[::2]), [array(bias) for bias in parameters[1::2]]
    launch(_kernels.linear, torch.get_num_threads(), *arrays, weights, biases, y.numpy())
    return y


def _plain_forward(noise: Tensor | None, *tensors: Any) -> Tensor:
    return linear(*tensors) if noise is None else noisy_linear(*tensors, noise)  # type: ignore[call-arg]


def _arrays(x: Tensor, noise: Tensor | None) -> tuple[Any, Any]:
    return array(x), None if noise is None else array(noise)


def _matrices(weights: Sequence[Tensor]) -> list[Any]:
    return [array(weight.mT) for weight in weights]
