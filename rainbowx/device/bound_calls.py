"""An operation that PyTorch has run, as the cheapest call that repeats it on the same tensors."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from rainbowx.kernels.calls import Call

_COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)


def in_place(operation: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    """For an operation that changes its arguments."""
    method = getattr(Tensor, operation._opname, None)
    if method is not None and torch.Tag.pointwise in operation.tags and "out" not in kwargs:
        return partial(method, *_with_tensors_for_numbers(operation, args, args[0]), **kwargs)
    return partial(operation, *args, **kwargs)


def writing_to(
    outputs: list[Tensor | None], operation: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Call:
    """For an operation that returned the new tensors `outputs`."""
    if len(outputs) == 1 and (out := outputs[0]) is not None:
        if operation in _COPIES:
            return partial(out.copy_, args[0])
        if operation is torch.ops.aten.relu.default:  # Its own `out` variant copies.
            return partial(torch.clamp_min, args[0], 0, out=out)
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            # A function of `torch` costs half as much to call as an overload, but few are listed
            # anywhere as taking `out`. Trying one changes nothing.
            with suppress(AttributeError, TypeError), torch.no_grad():
                given = _with_tensors_for_numbers(operation, args, out)
                call = partial(getattr(torch, operation._opname), *given, **kwargs, out=out)
                call()
                return call
        if twin := _out_variant(operation):
            (name,) = (own.name for own in twin._schema.arguments if own.is_out)
            kept = {
                own.name: kwargs[own.name] for own in twin._schema.arguments if own.name in kwargs
            }
            return partial(twin, *args, **kept, **{name: out})

    def compute_and_copy() -> None:
        values = operation(*args, **kwargs)
        listed = [values] if isinstance(values, Tensor) else values
        for output, value in zip(outputs, listed, strict=True):
            if output is not None:
                output.copy_(value)

    return compute_and_copy


def _with_tensors_for_numbers(operation: OpOverload, args: Sequence[Any], out: Tensor) -> list[Any]:
    """Otherwise each call would wrap and convert its numbers anew."""
    if out.dtype != torch.float32:
        return list(args)
    return [
        torch.tensor(value, dtype=out.dtype)
        if isinstance(value, int | float) and str(argument.type) == "Tensor"
        else value
        for argument, value in zip(operation._schema.arguments, args, strict=False)
    ]


@cache
def _out_variant(operation: OpOverload) -> OpOverload | None:
    """The overload that takes the same arguments, and writes its result into a given tensor."""
    packet = operation.overloadpacket
    for twin in (getattr(packet, name) for name in packet.overloads()):
        outputs = [str(own.type) for own in twin._schema.arguments if own.is_out]
        if outputs == ["Tensor"] and _inputs(twin) == _inputs(operation):
            return twin
    return None


def _inputs(operation: OpOverload) -> list[tuple[str, str]]:
    # A given output settles these.
    settled = ("dtype", "layout", "device", "pin_memory")
    arguments = operation._schema.arguments
    return [(a.name, str(a.type)) for a in arguments if not a.is_out and a.name not in settled]
