"""Putting the kernels in the place of the methods that they can compute."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from threading import Lock
from typing import Any

import torch
from torch import nn

from rainbowx import _kernels
from rainbowx.kernels import adam, convolution, layer_norm, linear, quantile_loss
from rainbowx.kernels.calls import Workspace, readable, usable
from rainbowx.kernels.stacks import read_stack
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam
from rainbowx.learning.returns import Quantile
from rainbowx.nets.heads import FractionEmbedding, LayerNormReLU
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Network
from rainbowx.system import torch_internals

Wrapper = Callable[..., Any]
"""Takes the workspace, the object and the method's arguments. It gives None to step aside."""

WRAPPERS: dict[type, tuple[str, Wrapper]] = {
    Network: ("encode", convolution.encode),
    nn.Sequential: ("forward", convolution.sequential_forward),
    Linear: ("forward", linear.forward),
    nn.Linear: ("forward", linear.torch_forward),
    LayerNormReLU: ("forward", layer_norm.forward),
    Quantile: ("_regress", quantile_loss.regress),
    Adam: ("minimize", adam.minimize),
}

_workspace = ContextVar[Workspace | None]("workspace", default=None)
_substituting = Lock()


@contextmanager
def accelerate(*parts: object, built_in: bool = False) -> Iterator[None]:
    """Run the parts on the C++ kernels within the block, wherever those compute the same thing.

    It affects only this thread, and leaves the parts as they were.

    Args:
        parts: Modules and optimisers. Anything else is ignored.
        built_in: A promise that no code of the user's runs in the block. The kernels then leave out
            the gradients that a ReLU would discard.
    """
    substitutes = []
    with _substituting:
        for part in _walk(parts):
            kind: type = type(part)
            if entry := _wrapper_for(kind):
                name, wrapper = entry
                substitute = vars(part).setdefault(name, _Substitute(part, name, wrapper))
                if isinstance(substitute, _Substitute):
                    substitute.users += 1
                    substitutes.append(substitute)
    token = _workspace.set(Workspace(built_in))
    try:
        yield
    finally:
        _workspace.reset(token)
        with _substituting:
            for substitute in substitutes:
                substitute.release()


def describe(*parts: object) -> str:
    """Which kernels `accelerate` finds for the parts, and what holds them back.

    Args:
        parts: Modules and optimisers.
    """
    found = list(_walk(parts))
    modules = [part for part in found if isinstance(part, nn.Module)]
    if not readable(*(p for module in modules for p in module.parameters(recurse=False))):
        return "no C++ kernels, since the weights are not all float32"
    stacks = [read_stack(part) for part in modules if isinstance(part, nn.Sequential)]
    covered = {layer for stack in stacks if stack for layer in stack.convolutions}
    names = ["convolutions"] * bool(covered) + ["the head"]
    names += ["Adam"] * any(isinstance(part, Adam) and adam.fits(part) for part in found)
    text = f"C++ kernels for {', '.join(names)}"
    networks = [part for part in modules if isinstance(part, Network)]
    layers = [layer for network in networks for layer in network.encoders.modules()]
    if any(isinstance(layer, nn.Conv2d) and layer not in covered for layer in layers):
        text += f" ({'some' if covered else 'the'} convolutions do not suit them: see kernels.md)"
    if not _kernels.threaded and torch.get_num_threads() > 1:
        text += ", on one thread, since they were built without GCC's OpenMP"
    return text


class _Substitute:
    """Hides a method of one object, for as long as any thread is in a block that accelerates it."""

    is_substitute = True

    def __init__(self, part: Any, name: str, wrapper: Wrapper) -> None:
        self._part, self._name, self._wrapper = part, name, wrapper
        self.users = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and (workspace := _workspace.get()) and usable():
            result = self._wrapper(workspace, self._part, *args, **kwargs)
            if result is not None:
                return result
        return getattr(type(self._part), self._name)(self._part, *args, **kwargs)

    def release(self) -> None:
        self.users -= 1
        if not self.users and vars(self._part).get(self._name) is self:
            del vars(self._part)[self._name]


def _walk(parts: Iterable[object]) -> Iterator[Any]:
    for part in parts:
        if isinstance(part, Decaying):
            yield from _walk([part.optimizer])
        elif not isinstance(part, nn.Module):
            yield part
        # An embedding's cosines have no zeros to skip, so PyTorch's product is faster.
        elif not isinstance(part, FractionEmbedding) and not torch_internals.is_compiled(part):
            yield part
            yield from _walk(torch_internals.children_of(part).values())


@lru_cache(maxsize=256)
def _wrapper_for(kind: type) -> tuple[str, Wrapper] | None:
    """A subclass keeps a kernel only if it inherits the method."""
    for base, (name, wrapper) in WRAPPERS.items():
        if issubclass(kind, base) and getattr(kind, name) is getattr(base, name):
            return name, wrapper
    return None
