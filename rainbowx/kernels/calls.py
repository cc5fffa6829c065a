"""When a kernel may be called, and how: on existing arrays, so that a tape can repeat the call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from rainbowx import _kernels
from rainbowx.system import torch_internals

Call = Callable[[], object]

_enabled = ContextVar("kernels", default=True)
_listener = ContextVar[Callable[[Call], None] | None]("listener", default=None)


@dataclass
class Workspace:
    """What the kernels share within one `accelerate` block."""

    built_in: bool
    """Whether only our own code runs, so that nothing can look at an intermediate gradient."""
    patches: dict[object, Any] = field(default_factory=dict)
    """The searches for distinct receptive fields so far, for other networks to reuse."""
    factored: set[Tensor] = field(default_factory=set)
    """The weights whose gradients Adam will take as `factors` from the backward pass under way."""
    factors: list[Any] = field(default_factory=list)


@contextmanager
def use(enabled: bool) -> Iterator[None]:
    """Turn the kernels on or off in this thread, for the length of the block.

    Args:
        enabled: If false, only PyTorch computes.
    """
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def enabled() -> bool:
    return _enabled.get()


def usable() -> bool:
    """Whether kernels may run now. Tracers, autocast and PyTorch's modes cannot see into them."""
    tapes = _listener.get() is not None
    return enabled() and not torch.jit.is_tracing() and not torch_internals.active_mode(tapes)


def readable(*tensors: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Whether they are all ordinary, non-empty CPU tensors of that dtype."""
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype == dtype
        and tensor.layout == torch.strided
        and tensor.numel() > 0
        for tensor in tensors
    )


@contextmanager
def reported_to(listener: Callable[[Call], None]) -> Iterator[None]:
    """Hand each kernel call that this thread makes to `listener` too."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    kernel(*arguments)
    if listener := _listener.get():
        listener(partial(kernel, *arguments))


def empty(shape: Sequence[int]) -> Tensor:
    """Float32 in recycled memory: fresh pages cost more to touch than a kernel takes to fill."""
    # A tape would take the result of `from_numpy` for a constant that Python had computed.
    return torch.from_dlpack(_kernels.empty(prod(shape)).reshape(shape))


def array(tensor: Tensor) -> Any:
    """A C-contiguous array. It shares the tensor's memory, if that is laid out so."""
    return tensor.detach().contiguous().numpy()


def needs_plain_backward(grad_output: Tensor) -> bool:
    """Whether the backward pass is itself differentiated, or is batched by `vmap`."""
    try:
        grad_output.data_ptr()
    except RuntimeError:  # A batched tensor looks like any other, but has no memory of its own.
        return True
    return torch.is_grad_enabled()


def plain_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor
) -> list[Tensor | None]:
    """The gradients of `function`, which computes in plain PyTorch what a kernel does."""
    with torch.enable_grad():
        # New views keep out the paths by which one input was computed from another.
        views = [tensor.view_as(tensor) for tensor in inputs]
        output = function(*views)
    wanted, create_graph = [view for view in views if view.requires_grad], torch.is_grad_enabled()
    gradients = iter(torch.autograd.grad(output, wanted, grad_output, create_graph=create_graph))
    return [next(gradients) if view.requires_grad else None for view in views]
