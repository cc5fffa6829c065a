"""Moving batches to the device and results back, without the host waiting for either."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rainbowx.device.backends import Backend
from rainbowx.system.packing import Layout, field_offsets, packed_bytes, unpack


class Inbox:
    """Fields that the host fills in pinned memory, and that reach the device in one copy.

    Fill ``slots[reserve()]``, then `send`. Work queued after that finds the values in `tensors`,
    whose addresses never change. The upload overlaps with the work queued before it.

    Args:
        backend: The device's backend.
        layout: The shape and dtype of each field, by name.
        slots: How many uploads may be under way at once.
    """

    def __init__(self, backend: Backend, layout: Layout, slots: int = 2) -> None:
        self._backend, self._slot, size = backend, 0, packed_bytes(layout)
        self._static = torch.zeros(size, dtype=torch.uint8, device=backend.device)
        if backend.shares_host_memory:
            self._host, self._landing = [self._static], []
        else:
            self._host = [backend.host_buffer(size, torch.uint8) for _ in range(slots)]
            self._landing = [torch.empty_like(self._static) for _ in range(slots)]
        self._uploaded = [backend.record("copy") for _ in self._host]
        self._consumed = [backend.record("compute") for _ in self._host]
        self.slots = [unpack(layout, block.numpy()) for block in self._host]
        self.tensors: dict[str, Tensor] = {}
        for name, offset in field_offsets(layout).items():
            like = torch.from_numpy(self.slots[0][name])
            field = self._static[offset : offset + like.nbytes]
            self.tensors[name] = field.view(like.dtype).view(like.shape)

    def reserve(self) -> int:
        """The index of the slot to fill, once its last upload has left it."""
        self._backend.wait(self._uploaded[self._slot])
        return self._slot

    def send(self) -> None:
        """Queue the upload of the reserved slot."""
        if not self._landing:
            return
        backend, slot = self._backend, self._slot
        backend.hold("copy", self._consumed[slot])
        backend.copy(self._landing[slot], self._host[slot], "copy")
        self._uploaded[slot] = backend.record("copy", self._uploaded[slot])
        backend.hold("compute", self._uploaded[slot])
        backend.copy(self._static, self._landing[slot], "compute")
        self._consumed[slot] = backend.record("compute", self._consumed[slot])
        self._slot = (slot + 1) % len(self._host)


@dataclass(slots=True)
class _Parcel:
    """Host memory for one result, and the event that says that it has arrived."""

    tensor: Tensor
    array: np.ndarray
    arrived: Any = None


class Outbox:
    """Results on their way back to the host, in order.

    Args:
        backend: The device's backend.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spare: list[_Parcel] = []
        self._posted: deque[_Parcel] = deque()

    def __len__(self) -> int:
        return len(self._posted)

    def post(self, result: Tensor) -> None:
        """Queue a copy to the host.

        Args:
            result: A vector on the device.
        """
        backend, parcel = self._backend, self._spare.pop() if self._spare else None
        if (
            parcel is None
            or len(parcel.array) != result.numel()
            or parcel.tensor.dtype != result.dtype
        ):
            host = backend.host_buffer(len(result), result.dtype)
            parcel = _Parcel(host, host.numpy())
        backend.copy(parcel.tensor, result, "compute")
        parcel.arrived = backend.record("compute", parcel.arrived)
        self._posted.append(parcel)

    def collect(self) -> np.ndarray:
        """Wait for the oldest result, and take it."""
        parcel = self._posted.popleft()
        self._backend.wait(parcel.arrived)
        self._spare.append(parcel)
        return parcel.array.copy()
