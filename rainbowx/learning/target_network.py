"""The target network (Mnih et al. 2015): a copy of the online one that follows it with a delay."""

from copy import deepcopy
from typing import TypeVar

from torch import Tensor, nn

from rainbowx.nets.inputs import InputLayer
from rainbowx.system import torch_internals

Module = TypeVar("Module", bound=nn.Module)


def frozen_copy(online: Module) -> Module:
    """A copy without gradients. The input layer learns nothing, so the two share it."""
    copies: dict[int, object] = {}
    for module in online.modules():
        if isinstance(module, InputLayer):
            copies[id(module)] = module
        # Pruning leaves a computed weight on its module, and deepcopy refuses such a tensor.
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
    return deepcopy(online, copies).requires_grad_(False)


class TargetUpdate:
    """Moves `target` towards `online`, for as long as neither gets other layers or tensors.

    Where the two have come to have different layers, `target` first gets a copy of the online ones.
    """

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        _copy_changed_layers(target, online)
        weights = dict(online.named_parameters(remove_duplicate=False))
        buffers = dict(online.named_buffers(remove_duplicate=False))
        self._target_weights = [weight.detach() for weight in target.parameters()]
        self._online_weights = [weights[name].detach() for name, _ in target.named_parameters()]
        self._buffer_pairs = [(buffer, buffers[name]) for name, buffer in target.named_buffers()]

    def __call__(self, tau: float) -> None:
        """Polyak averaging (Lillicrap et al. 2016), which at a `tau` of 1 is a copy."""
        if tau == 1:
            torch_internals.foreach_copy_(self._target_weights, self._online_weights)
        else:
            torch_internals.foreach_lerp_(self._target_weights, self._online_weights, tau)
        for target, online in self._buffer_pairs:
            target.copy_(online)


def _copy_changed_layers(target: nn.Module, online: nn.Module) -> None:
    copies = torch_internals.children_of(target)
    for name, layer in torch_internals.children_of(online).items():
        if layer is None:
            continue
        if _structure(copies.get(name)) == _structure(layer):
            _copy_changed_layers(copies[name], layer)
        else:
            setattr(target, name, frozen_copy(layer))


def _structure(module: nn.Module | None) -> object:
    """What a module is, apart from its values and its submodules' insides."""
    if module is None:
        return None
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    shapes = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors}
    return type(module), module.extra_repr(), shapes, list(torch_internals.children_of(module))
