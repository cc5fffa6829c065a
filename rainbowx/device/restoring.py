"""Undoing the trial runs that capturing and compiling need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def restoring(generators: Sequence[torch.Generator], tensors: Sequence[Tensor]) -> Iterator[None]:
    """Put the generators and the tensors back as they were, in place, after the block."""
    # Whole storages are saved, since a tensor may be a view that cannot be written to.
    storages = {s.data_ptr(): s for s in map(Tensor.untyped_storage, tensors)}.values()
    copies = [storage.clone() for storage in storages]
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for storage, copy in zip(storages, copies, strict=True):
            storage.copy_(copy)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
