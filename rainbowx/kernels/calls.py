"""How a kernel is called: on arrays that exist already, so that the same call can be made again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from rainbowx import _kernels

Call = Callable[[], object]

_listener = ContextVar[Callable[[Call], None] | None]("listener", default=None)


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
    return torch.from_numpy(_kernels.empty(prod(shape)).reshape(shape))


def array(tensor: Tensor) -> Any:
    """A C-contiguous array. It shares the tensor's memory, if that is laid out so."""
    return tensor.detach().contiguous().numpy()
