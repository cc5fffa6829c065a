"""The initial weights of Glorot and Bengio 2010."""

from math import prod, sqrt

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from rainbowx.nets.linear import Linear


@torch.no_grad()
def rescale_to_xavier(module: nn.Module) -> None:
    """Take new layers from U(±1/√in) to U(±√(6 / (in + out))), and zero their biases.

    Scaling, unlike a second draw, keeps a layer's gain. Spectral norm sets its own scale.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            area = prod(layer.kernel_size)
            fan_in, fan_out = layer.in_channels * area, layer.out_channels * area
        elif isinstance(layer, nn.Linear | Linear):
            fan_in, fan_out = layer.in_features, layer.out_features
        else:
            continue
        if not is_parametrized(layer):
            layer.weight.mul_(sqrt(6 * fan_in / (fan_in + fan_out)))
        if layer.bias is not None:
            layer.bias.zero_()
