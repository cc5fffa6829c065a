"""The CPU's counterpart of a CUDA graph.

The first run is recorded. Later runs repeat only the calls that compute, into the tensors of the
first, so that autograd, views, allocation and the Python around them all drop out.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rainbowx.device.bound_calls import in_place, writing_to
from rainbowx.kernels.calls import Call, reported_to
from rainbowx.system.torch_internals import (
    DispatchMode,
    Operation,
    schema_of,
    tree_leaves,
    tree_map_only,
)

MOST_BYTES = 1 << 30
"""A tape keeps every intermediate result. Work that makes more is too large to gain from one."""
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FIXED = {"arange", "ones_like"}
"""These give the same values every time."""


class Tape:
    """Calls `work` once, and then repeats its operations.

    Attributes:
        obstacle: Why the recording failed, in which case `work` is called every time; or None.
    """

    def __init__(self, work: Callable[[], Tensor]) -> None:
        self._work = work
        self._calls: list[Call] = []
        self._result: Tensor | None = None
        self._without_autograd = torch.inference_mode()
        self.obstacle: str | None = None

    def __call__(self) -> Tensor:
        if self.obstacle:
            return self._work()
        if self._result is None:
            with _Recorder() as recorder, reported_to(recorder.add):
                self._result = self._work()
            self._calls, self.obstacle = recorder.varying_calls(), recorder.obstacle
            return self._result
        with self._without_autograd:
            for call in self._calls:
                call()
        return self._result


class _Recorder(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.obstacle: str | None = None
        self._bytes = 0
        self._constants: dict[int, Call] = {}
        """By their memory, the calls whose results depend on no input and are never changed."""

    def varying_calls(self) -> list[Call]:
        constant = set(map(id, self._constants.values()))
        return [call for call in self.calls if id(call) not in constant]

    def add(self, call: Call) -> None:
        if not self.obstacle:
            self.calls.append(call)

    def __torch_dispatch__(
        self, operation: Operation, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self.obstacle and (obstacle := _depends_on_python(operation, args)):
            self._give_up(obstacle)
        if self.obstacle or operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        # Detached, they keep their shapes even if the originals are reshaped in place later.
        inputs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        result = operation(*args, **kwargs)
        if not all(leaf is None or isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self._give_up("it reads a tensor's value in Python")
            return result
        outputs = [None if leaf is None else leaf.detach() for leaf in tree_leaves(result)]
        given = {_memory(leaf) for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)}
        fresh = [
            output for output in outputs if output is not None and _memory(output) not in given
        ]
        schema = schema_of(operation)
        if schema.is_mutable and not fresh:
            self.add(in_place(operation, *inputs))
        elif fresh and schema.name not in _ALLOCATIONS:
            self.add(call := writing_to(outputs, operation, *inputs))
            is_fixed = schema.name in _FIXED or (given and given <= self._constants.keys())
            is_random = torch.Tag.nondeterministic_seeded in operation.tags
            if is_fixed and not is_random and len(outputs) == 1:
                self._constants[_memory(fresh[0])] = call
        if schema.is_mutable:
            self._constants = {k: call for k, call in self._constants.items() if k not in given}
        self._bytes += sum(output.nbytes for output in fresh)
        if self._bytes > MOST_BYTES:
            self._give_up(f"a tape would keep over {MOST_BYTES / 2**30:g} GiB of its results")
        return result

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self.calls.clear()


def _depends_on_python(operation: Operation, args: Any) -> str | None:
    """What is wrong with an operation that a CUDA graph could not hold either."""
    if operation is torch.ops.aten.lift_fresh.default:
        return "it makes a tensor from Python's data"
    shaped_by_values = torch.Tag.dynamic_output_shape in operation.tags
    if operation is torch.ops.aten.index.Tensor:  # Indexing is that only if it is by a mask.
        indices = (index for index in args[1] if index is not None)
        shaped_by_values = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
    return "a tensor's shape depends on values" if shaped_by_values else None


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
