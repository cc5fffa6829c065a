"""Reading a stack of convolutions out of an `nn.Sequential`."""

from collections.abc import Iterator
from math import gcd
from typing import Any, NamedTuple

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from rainbowx.nets.encoders import Residual
from rainbowx.system import torch_internals

_MIN_CELL_PIXELS = 16


class Stage(NamedTuple):
    """A convolution or a max-pool, as the kernel takes it."""

    size: int
    stride: int
    padding: int = 0
    pools: bool = False
    rectifies: bool = False
    """Whether its input goes through ReLU first."""
    skips: bool = False
    """Whether the input of the stage before is added to its output."""


class Stack(NamedTuple):
    """A sequence of layers, as the `stages` that it starts with, a ReLU, and the `rest`."""

    stages: tuple[Stage, ...]
    convolutions: list[nn.Conv2d]
    rest: list[nn.Module]


def read_stack(sequential: nn.Module) -> Stack | None:
    """The longest start that the kernel can compute, if there is one and it is worth a kernel."""
    layers = list(_flattened(sequential))
    stages: list[Stage] = []
    convolutions: list[nn.Conv2d] = []
    stack, rectified = None, False
    for index, layer in enumerate(layers):
        if stage := _convolution_stage(layer):
            stages.append(stage._replace(rectifies=rectified))
            convolutions.append(layer)
            rectified = False
        elif not stages:
            break
        elif is_plain(layer, nn.ReLU):
            rectified = True
        elif stage := _pool_stage(layer):
            stages.append(stage)  # A ReLU gives the same result before or after a max-pool.
        elif not rectified and (pair := _residual_stages(layer)):
            stages += pair
            convolutions += [layer.first, layer.second]
        else:
            break
        if rectified:
            stack = Stack(tuple(stages), list(convolutions), layers[index + 1 :])
    return stack if stack and _repays(stack) else None


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `module` runs the `forward` of `kind`, and nothing else."""
    return type_before_parametrizations(module) is kind and _is_unchanged(module)


def is_plain_sequential(module: nn.Module) -> bool:
    """A subclass that only builds its layers counts too."""
    methods = ("__call__", "__iter__", "forward")
    inherited = all(getattr(type(module), m, None) is getattr(nn.Sequential, m) for m in methods)
    return inherited and _is_unchanged(module)


def _is_unchanged(module: nn.Module) -> bool:
    forward = vars(module).get("forward")
    replaced = forward is not None and not getattr(forward, "is_substitute", False)
    return not (
        replaced or torch_internals.has_hooks(module) or torch_internals.is_compiled(module)
    )


def _flattened(sequential: Any) -> Iterator[Any]:
    for layer in sequential:
        yield from _flattened(layer) if is_plain_sequential(layer) else [layer]


def _convolution_stage(layer: Any) -> Stage | None:
    if not is_plain(layer, nn.Conv2d) or (layer.groups, layer.padding_mode) != (1, "zeros"):
        return None
    size, padding = _side(layer.kernel_size), layer.padding
    if padding == "valid":
        padding = 0
    elif padding == "same" and size and size % 2:
        padding = size // 2
    return _stage(layer, padding, pools=False)


def _pool_stage(layer: Any) -> Stage | None:
    if not is_plain(layer, nn.MaxPool2d) or layer.ceil_mode or layer.return_indices:
        return None
    return _stage(layer, layer.padding, pools=True)


def _residual_stages(layer: Any) -> list[Stage] | None:
    if not is_plain(layer, Residual) or not is_plain(layer.activation, nn.ReLU):
        return None
    first, second = _convolution_stage(layer.first), _convolution_stage(layer.second)
    if not first or not second or layer.activation.inplace:
        return None
    return [first._replace(rectifies=True), second._replace(rectifies=True, skips=True)]


def _stage(layer: Any, padding: Any, pools: bool) -> Stage | None:
    size, stride, padding = _side(layer.kernel_size), _side(layer.stride), _side(padding)
    if not size or not stride or padding is None or _side(layer.dilation) != 1:
        return None
    return Stage(size, stride, padding, pools) if 2 * padding < size else None


def _side(sides: Any) -> int | None:
    """The number, if it is the same for the height and the width."""
    distinct = set(sides) if isinstance(sides, tuple | list) else {sides}
    side = distinct.pop() if len(distinct) == 1 else None
    return side if isinstance(side, int) else None


def _repays(stack: Stack) -> bool:
    """Whether the first windows are made of cells worth looking up, or are little of the work."""
    first = stack.stages[0]
    cell_side = 1 if first.padding else gcd(first.size, first.stride)
    cell_pixels = stack.convolutions[0].in_channels * cell_side**2
    return cell_pixels >= _MIN_CELL_PIXELS or any(stage.skips for stage in stack.stages)
