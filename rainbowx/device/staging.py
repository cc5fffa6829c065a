"""Moving batches to the device and results back, without the host waiting for either."""

from collections import deque
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rainbowx.device.backends import Backend

Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]
"""The shape and dtype of each field."""
ALIGNMENT_BYTES = 256


class Inbox:
    """Fields that the host fills in pinned memory, and that reach the device in one copy.

    Fill ``slots[reserve()]``, then `send`. Work queued after that finds the values in `tensors`,
    whose addresses never change. The upload overlaps with the work queued before it.
    """

    def __init__(self, backend: Backend, layout: Layout, slots: int = 2) -> None:
        self._backend, self._layout, self._turn = backend, layout, 0
        self._offsets, size = {}, 0
        for name, (shape, dtype) in layout.items():
            self._offsets[name] = size
            size += -(-prod(shape) * np.dtype(dtype).itemsize // ALIGNMENT_BYTES) * ALIGNMENT_BYTES
        self._static = torch.zeros(size, dtype=torch.uint8, device=backend.device)
        if backend.shares_host_memory:
            self._host, self._landing = [self._static], []
        else:
            self._host = [backend.host_buffer(size, torch.uint8) for _ in range(slots)]
            self._landing = [torch.empty_like(self._static) for _ in range(slots)]
        self._uploaded = [backend.record("copy") for _ in self._host]
        self._consumed = [backend.record("compute") for _ in self._host]
        self.tensors = self._fields(self._static)
        self.slots = [
            {name: field.numpy() for name, field in self._fields(block).items()}
            for block in self._host
        ]

    def reserve(self) -> int:
        """The index of the slot to fill, once its last upload has left it."""
        self._backend.wait(self._uploaded[self._turn])
        return self._turn

    def send(self) -> None:
        if not self._landing:
            return
        backend, turn = self._backend, self._turn
        backend.hold("copy", self._consumed[turn])
        backend.copy(self._landing[turn], self._host[turn], "copy")
        self._uploaded[turn] = backend.record("copy")
        backend.hold("compute", self._uploaded[turn])
        backend.copy(self._static, self._landing[turn], "compute")
        self._consumed[turn] = backend.record("compute")
        self._turn = (turn + 1) % len(self._host)

    def _fields(self, block: Tensor) -> dict[str, Tensor]:
        fields = {}
        for name, (shape, dtype) in self._layout.items():
            kind = torch.from_numpy(np.empty(0, dtype)).dtype
            fields[name] = block[self._offsets[name] :].view(kind)[: prod(shape)].view(shape)
        return fields


class Outbox:
    """Results on their way back to the host, in order. All have the size of the first."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spare: list[Tensor] = []
        self._posted: deque[tuple[Tensor, Any]] = deque()

    def __len__(self) -> int:
        return len(self._posted)

    def post(self, result: Tensor) -> None:
        """Queue a copy of the vector `result`."""
        backend = self._backend
        host = self._spare.pop() if self._spare else backend.host_buffer(len(result), result.dtype)
        backend.copy(host, result, "compute")
        self._posted.append((host, backend.record("compute")))

    def collect(self) -> np.ndarray:
        """Wait for the oldest result, and take it."""
        host, arrived = self._posted.popleft()
        self._backend.wait(arrived)
        self._spare.append(host)
        return host.numpy().copy()
