"""The CPU's counterpart of a captured graph.

The first run is recorded. Later runs repeat only the calls that compute, into the tensors of the
first, so that autograd, views, allocation and the Python around them all drop out.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rainbowx.device.bound_calls import in_place, writing_to
from rainbowx.kernels.calls import Call, reported_to

MOST_BYTES = 1 << 30
"""A tape keeps every intermediate result. Work that makes more is too large to gain from one."""
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Tape:
    """`work`, which must keep to the rules of a captured graph."""

    def __init__(self, work: Callable[[], Tensor]) -> None:
        self._work = work
        self._result: Tensor | None = None
        self._recorder: _Recorder | None = None

    def __call__(self) -> Tensor:
        if self._recorder is None:
            with _Recorder() as recorder, reported_to(recorder.add):
                self._result = self._work()
            self._recorder = recorder
        elif self._recorder.calls is None:
            return self._work()
        else:
            with torch.inference_mode():
                for call in self._recorder.calls:
                    call()
        assert self._result is not None
        return self._result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] | None = []
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, and importing the compiler would take seconds."""
        return False

    def add(self, call: Call) -> None:
        if self.calls is not None:
            self.calls.append(call)

    def __torch_dispatch__(
        self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.calls is None or operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs or {})
        # Detached, they keep their shapes even if the originals are reshaped in place later.
        bound, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **kwargs or {})
        if not all(own is None or isinstance(own, Tensor) for own in tree_leaves(result)):
            self.calls = None  # Python has read a value, and may do anything with it.
            return result
        outputs = [None if own is None else own.detach() for own in tree_leaves(result)]
        given = {_memory(leaf) for leaf in tree_leaves((bound, named)) if isinstance(leaf, Tensor)}
        fresh = [own for own in outputs if own is not None and _memory(own) not in given]
        if operation._schema.is_mutable and not fresh:
            self.add(in_place(operation, bound, named))
        elif fresh and operation._opname not in _ALLOCATIONS:
            self.add(writing_to(outputs, operation, bound, named))
        self._bytes += sum(own.nbytes for own in fresh)
        if self._bytes > MOST_BYTES:
            self.calls = None
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
