"""An operation that PyTorch has run, as the cheapest call that repeats it on the same tensors."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from rainbowx.kernels.calls import Call
from rainbowx.system.torch_internals import COPY_OPERATIONS, Operation, schema_of


def in_place(operation: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    """For an operation that changes its arguments."""
    method = getattr(Tensor, schema_of(operation).name, None)
    if method is not None and torch.Tag.pointwise in operation.tags and "out" not in kwargs:
        return partial(method, *_with_tensors_for_numbers(operation, args, args[0]), **kwargs)
    return partial(operation, *args, **kwargs)


def writing_to(
    outputs: list[Tensor | None], operation: Operation, args: Sequence[Any], kwargs: dict[str, Any]
) -> Call:
    """For an operation that returned the new tensors `outputs`."""
    if len(outputs) == 1 and (out := outputs[0]) is not None:
        if operation in COPY_OPERATIONS:
            return partial(out.copy_, args[0])
        if operation is torch.ops.aten.relu.default:  # Its `out` variant makes a copy.
            return partial(torch.clamp_min, args[0], 0, out=out)
        is_random = torch.Tag.nondeterministic_seeded in operation.tags
        if not is_random and not schema_of(operation).is_mutable:
            # A function of `torch` costs half as much to call as an overload, but few are listed
            # anywhere as taking `out`. Trying one changes nothing.
            with suppress(AttributeError, TypeError), torch.no_grad():
                given = _with_tensors_for_numbers(operation, args, out)
                call = partial(getattr(torch, schema_of(operation).name), *given, **kwargs, out=out)
                call()
                return call
        if variant := _out_variant(operation):
            (name,) = (
                argument.name for argument in schema_of(variant).arguments if argument.is_out
            )
            kept = {
                argument.name: kwargs[argument.name]
                for argument in schema_of(variant).arguments
                if argument.name in kwargs
            }
            return partial(variant, *args, **kept, **{name: out})

    def compute_and_copy() -> None:
        values = operation(*args, **kwargs)
        listed = [values] if isinstance(values, Tensor) else values
        for output, value in zip(outputs, listed, strict=True):
            if output is not None:
                output.copy_(value)

    return compute_and_copy


def _with_tensors_for_numbers(operation: Operation, args: Sequence[Any], out: Tensor) -> list[Any]:
    """Otherwise each call would wrap and convert its numbers anew."""
    if out.dtype != torch.float32:
        return list(args)
    return [
        torch.tensor(value, dtype=out.dtype)
        if isinstance(value, int | float) and str(argument.type) == "Tensor"
        else value
        for argument, value in zip(schema_of(operation).arguments, args, strict=False)
    ]


@cache
def _out_variant(operation: Operation) -> Operation | None:
    """The overload that takes the same arguments, and writes its result into a given tensor."""
    packet = operation.overloadpacket
    for variant in (getattr(packet, name) for name in packet.overloads()):
        outputs = [
            str(argument.type) for argument in schema_of(variant).arguments if argument.is_out
        ]
        if outputs == ["Tensor"] and _inputs(variant) == _inputs(operation):
            return variant
    return None


def _inputs(operation: Operation) -> list[tuple[str, str]]:
    # A given output settles these.
    settled = ("dtype", "layout", "device", "pin_memory")
    arguments = schema_of(operation).arguments
    return [(a.name, str(a.type)) for a in arguments if not a.is_out and a.name not in settled]
