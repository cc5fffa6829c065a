"""Running independent operations side by side on a GPU.

At a batch of 32, each kernel takes microseconds and fills a small part of the device, so a graph
takes as long as its longest chain. Captured from one stream, the whole graph is one chain. Spread
over several streams, the three forward passes and the weights' gradients become parallel branches.
The operations are the same, and each still waits for all that it depends on, so no result changes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rainbowx.system.torch_internals import DispatchMode, Operation, schema_of, tree_leaves


def run_in_branches(work: Callable[[], Tensor], streams: Sequence[torch.cuda.Stream]) -> Tensor:
    """Queue `work` on `streams`. The first is the current one, and waits for the rest at the end.

    The work must reach the GPU through PyTorch's operations alone, since nothing else is seen.
    """
    trunk, *branches = streams
    for branch in branches:
        branch.wait_stream(trunk)
    try:
        with _Scheduler(streams):
            return work()
    finally:
        for branch in branches:
            trunk.wait_stream(branch)


@dataclass(frozen=True)
class _Node:
    """An operation that has been queued."""

    stream: int
    event: Any
    progress: list[int]
    """For each stream, how many of its operations are sure to be done once this one is."""
    depth: int
    """The length of the longest chain that ends here."""


@dataclass
class _Uses:
    """The operations on one block of memory that a later one may have to wait for."""

    home: int | None = None
    """The stream that it was allocated on, if the work allocated it."""
    writer: list[_Node] = field(default_factory=list)
    readers: list[_Node] = field(default_factory=list)


class _Scheduler(DispatchMode):
    def __init__(self, streams: Sequence[torch.cuda.Stream]) -> None:
        super().__init__()
        self._streams = streams
        self._last = [_Node(index, None, [0] * len(streams), 0) for index in range(len(streams))]
        self._uses: dict[int, _Uses] = {}
        self._shared: list[torch.UntypedStorage] = []

    def __torch_dispatch__(
        self, operation: Operation, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operation.is_view:
            return operation(*args, **kwargs)
        if operation is torch.ops.aten.convolution_backward.default and args[-1][0]:
            # The layer below needs only the input's gradient, so the others take a branch.
            *given, wanted = args
            grad_input = self._queue(operation, (*given, [True, False, False]), kwargs)[0]
            return grad_input, *self._queue(operation, (*given, [False, *wanted[1:]]), kwargs)[1:]
        return self._queue(operation, args, kwargs)

    def _queue(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs, written = _storages((args, kwargs)), _storages([*_written(operation, args, kwargs)])
        uses = {address: self._uses.setdefault(address, _Uses()) for address in inputs}
        needed = [node for use in uses.values() for node in use.writer]
        needed += [node for address in written for node in uses[address].readers]
        index = self._choose_stream(needed)
        stream, last = self._streams[index], self._last[index]

        progress = last.progress
        for node in sorted(needed, key=lambda node: -node.depth):
            if progress[node.stream] < node.progress[node.stream]:
                stream.wait_event(node.event)
                progress = list(map(max, progress, node.progress))
        with torch.cuda.stream(stream):
            result = operation(*args, **kwargs)
        progress = [count + (other == index) for other, count in enumerate(progress)]
        depth = 1 + max(node.depth for node in (last, *needed))
        node = self._last[index] = _Node(index, stream.record_event(), progress, depth)

        for address, use in uses.items():
            if address in written:
                use.writer, use.readers = [node], []
            else:
                use.readers.append(node)
            # The allocator hands freed memory straight back to its home stream, unaware of others.
            if use.home != index:
                self._shared.append(inputs[address])
        for address in _storages(result).keys() - inputs.keys():
            self._uses[address] = _Uses(index, [node])
        return result

    def _choose_stream(self, needed: list[_Node]) -> int:
        """One that holds nothing but what the operation waits for anyway, or else the shortest."""

        def cost(last: _Node) -> tuple[bool, int]:
            count = last.progress[last.stream]
            is_free = not count or any(node.progress[last.stream] == count for node in needed)
            return (False, -last.depth) if is_free else (True, last.depth)

        return min(self._last, key=cost).stream


def _storages(tree: Any) -> dict[int, torch.UntypedStorage]:
    storages = (leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))
    return {storage.data_ptr(): storage for storage in storages}


def _written(operation: Operation, args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    for position, argument in enumerate(schema_of(operation).arguments):
        # Batch norm changes its running statistics without declaring it.
        if argument.is_write or argument.name.startswith("running_"):
            yield args[position] if position < len(args) else kwargs.get(argument.name)
