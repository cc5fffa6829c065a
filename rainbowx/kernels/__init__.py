"""Compiled stand-ins for single layers on the CPU, equal to PyTorch's to float32 rounding."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_enabled = ContextVar("kernels", default=True)


@contextmanager
def use(enabled: bool) -> Iterator[None]:
    """Turn the kernels on or off in this thread. While they are off, only PyTorch computes."""
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


def accept(tensor: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Whether a kernel may read `tensor` now. Tracers and autocast cannot see into kernels."""
    return (
        not torch.compiler.is_compiling()
        and tensor.is_cpu
        and tensor.dtype == dtype
        and type(tensor) in (Tensor, nn.Parameter)
        and tensor.numel() > 0
        and _enabled.get()
        and not torch.is_autocast_enabled("cpu")
        and not torch.jit.is_tracing()
    )
