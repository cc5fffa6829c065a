"""What a captured graph would hold, seen on the CPU."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rainbowx import kernels

aten = torch.ops.aten
SCATTERS = ("scatter", "index_add", "index_put", "put")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def memory_of(tensor):
    return tensor.untyped_storage()._cdata


@dataclass
class Call:
    operation: object
    args: tuple
    kwargs: dict
    results: list = field(default_factory=list)


class Tape(TorchDispatchMode):
    """Records operations as a graph does: numbers by value, and tensors by address.

    It keeps every tensor alive, so that no address is used for two of them.
    """

    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing here is compiled, and guarding against that slows every operation."""
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        call = Call(operation, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {})))
        result = operation(*args, **(kwargs or {}))
        call.results = [tensor.detach() for tensor in tensors_in(result)]
        self.calls.append(call)
        return result

    @torch.no_grad()
    def replay(self):
        for call in self.calls:
            if not call.operation.is_view and torch.Tag.inplace_view not in call.operation.tags:
                results = tensors_in(call.operation(*call.args, **call.kwargs))
                for recorded, result in zip(call.results, results, strict=True):
                    if memory_of(recorded) != memory_of(result):
                        recorded.copy_(result)

    def trace(self):
        """The calls, with the addresses of tensors from outside and numbers for those made here."""
        made, lines = {}, []

        def describe(value):
            if isinstance(value, torch.Generator):
                return value._cdata
            if not isinstance(value, Tensor):
                return value
            place = made.get(memory_of(value), f"outside at {memory_of(value):#x}")
            return place, value.storage_offset(), tuple(value.shape), value.stride(), value.dtype

        for call in self.calls:
            arguments = tree_leaves((call.args, call.kwargs))
            lines.append((call.operation, [describe(value) for value in arguments]))
            given = {memory_of(tensor) for tensor in tensors_in(arguments)}
            for result in call.results:
                if memory_of(result) not in given:
                    made.setdefault(memory_of(result), len(made))
        return lines

    def written(self):
        """The memory from outside that is changed."""
        made, written = set(), set()
        for call in self.calls:
            schema = call.operation._schema.arguments
            values = dict(zip((a.name for a in schema), call.args, strict=False)) | call.kwargs
            changed = [values.get(a.name) for a in schema if a.alias_info and a.alias_info.is_write]
            written |= {memory_of(tensor) for tensor in tensors_in(changed)} - made
            given = {memory_of(tensor) for tensor in tensors_in(values)}
            made |= {memory_of(result) for result in call.results} - given
        return written

    def host_waits(self):
        """The operations that read a value on the host, or that copy one from it."""
        return [call.operation for call in self.calls if _needs_host(call)]

    def scatters(self):
        """The operations that add in an arbitrary order on a GPU."""
        names = (call.operation.__name__ for call in self.calls)
        return [name for name in names if name.lstrip("_").startswith(SCATTERS)]

    def generators(self):
        """Of each random operation: its generator's identity, or None for the global one."""
        random = (c for c in self.calls if torch.Tag.nondeterministic_seeded in c.operation.tags)
        return {getattr(call.kwargs.get("generator"), "_cdata", None) for call in random}


def _needs_host(call):
    if call.operation is aten.index.Tensor:  # Only a mask gives it a shape that depends on data.
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(call.args[1]))
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return call.operation is aten.lift_fresh.default or not tags.isdisjoint(call.operation.tags)


def record(work):
    with kernels.use(False), Tape() as tape:
        work()
    return tape
