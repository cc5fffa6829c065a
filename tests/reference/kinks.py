"""Moving a float64 reference away from the points where rounding would change its gradient.

A ReLU's input within rounding of zero passes a gradient on one CPU and none on another. The same
goes for the sign of a quantile's error, and for two best actions that nearly tie.
"""

from contextlib import ExitStack

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MARGIN = 3e-5
"""In proportion to a layer's outputs. Float32 rounding is over ten times smaller."""


def avoid_kinks(models, compute):
    """Nudge the models' biases until `compute` comes near no kink, and give its last result."""
    layers = [
        layer
        for layer in nn.ModuleList(models).modules()
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.LayerNorm)
    ]
    generator = torch.Generator().manual_seed(0)
    for _ in range(50):
        with ExitStack() as stack:
            finder = stack.enter_context(_KinkFinder())
            for layer in layers:
                stack.enter_context(layer.register_forward_hook(finder.note_layer))
            result = compute()
        if not finder.found:
            return result
        for bias, units in finder.found:
            nudge = torch.randn(bias.shape, generator=generator) * 30 * MARGIN * units
            # The product must be able to hold the same value in float32.
            bias.data = (bias.data + nudge).float().double()
    raise RuntimeError("No biases were found that keep clear of every kink.")


class _KinkFinder(TorchFunctionMode):
    """Collects the bias of the layer before each kink that is too near, and the units to move."""

    def __init__(self):
        super().__init__()
        self.found = []

    def note_layer(self, layer, *_):
        self._bias = layer.bias

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.relu, functional.relu) and args[0].requires_grad:
            x = args[0].detach()
            near = x.abs() < MARGIN * x.square().mean().sqrt()
            if near.any():
                self.found.append((self._bias, near.transpose(0, 1).flatten(1).any(1)))
        elif function is torch.Tensor.lt and args[0].requires_grad:
            if (args[0] - args[1]).abs().min() < MARGIN:
                self.found.append((self._bias, 1))
        elif function is torch.Tensor.argmax:
            best, second = args[0].topk(2).values.T
            if (best - second).min() < MARGIN:
                self.found.append((self._bias, 1))
        return function(*args, **kwargs or {})
