"""The one rule for recorded work, be it a tape, a CUDA graph or compiled code.

A recording repeats operations on fixed memory, and skips the Python that chose them. So it is right
only if that Python would choose the same again. A `Watch` lists all that the Python can read: each
attribute, submodule and hook that can be reached from the work, where each tensor lies, and
PyTorch's global switches. Code that we do not know might read anything else, so it is an obstacle
to recording, unless it declares itself `capturable`.
"""

from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache, partial
from importlib import import_module
from inspect import getmembers, isclass
from itertools import chain
from numbers import Number
from operator import attrgetter, is_
from pathlib import PurePath
from types import MethodType, NoneType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from rainbowx._core import hold_same_objects
from rainbowx.kernels import calls
from rainbowx.learning.optimizers import Moments
from rainbowx.replay import Batch
from rainbowx.system import torch_internals

# The modules whose classes compute from nothing but their attributes and their inputs.
_BUILT_IN = {
    "torch.nn.modules": "activation batchnorm container conv dropout flatten instancenorm linear "
    "normalization padding pixelshuffle pooling upsampling",
    "rainbowx.nets": "encoders heads inputs linear network",
    "rainbowx.learning": "advantage augmentation auxiliary bootstrap decay objective optimizers "
    "returns",
}
_CONSTANTS = (NoneType, Number, str, bytes, Enum, PurePath, range, torch.dtype, torch.device)
_CONTAINERS = (dict, list, set)
_requires_grad, _shape = attrgetter("requires_grad"), attrgetter("shape")
_gradient_hooks = attrgetter(*torch_internals.GRADIENT_HOOKS)


class Watch:
    """What some work depends on, as it is now.

    Args:
        parts: By name, the objects that the work reads. The mapping itself is watched too.
        device: Where the work runs.
        earlier: A watch from just before the work was recorded. What the work itself has counted or
            logged since then is left out, or two recordings would keep making each other stale.

    Attributes:
        obstacle: Why the work must not be recorded, or None. The watch ends at the first obstacle.
        built_in: Whether the work runs no code of the user's at all.
        tensors, generators: All that the work can change.
    """

    def __init__(
        self, parts: dict[str, Any], device: torch.device, earlier: "Watch | None" = None
    ) -> None:
        self._device, self._earlier = device, earlier
        self._seen: dict[int, object] = {}
        self._copies: dict[int, Any] = {}
        self._containers: list[Any] = []
        self._views: list[Any] = []
        """Of the containers that the core cannot compare, such as sets."""
        self.tensors: list[Tensor] = []
        self.generators: list[torch.Generator] = []
        self.built_in = True
        self.obstacle = _ambient_obstacle() or next(self._obstacles(parts, ""), None)
        self.built_in &= self.obstacle is None
        self._earlier = None
        self._contents = [tuple(_values(container)) for container in self._containers]
        self._viewed = list(chain.from_iterable(self._views))
        # Moments are nearly half of the tensors, and always have the layout of their parameter.
        moments = {id(t) for held in self._seen.values() if type(held) is Moments for t in held}
        self._shaped = [tensor for tensor in self.tensors if id(tensor) not in moments]
        self._trained = [tensor for tensor in self.tensors if tensor.requires_grad]
        # While these hold the tensors' memory, no other tensor can get the same address.
        self._memory = [tensor.detach() for tensor in self.tensors]
        self._facts = self._read_facts()

    def changed(self) -> bool:
        """Whether anything is different now. It is called before every replay, so speed counts."""
        return (
            not hold_same_objects(self._containers, self._contents)
            or not all(map(is_, chain.from_iterable(self._views), self._viewed))
            or self._read_facts() != self._facts
        )

    def _read_facts(self) -> list[object]:
        shaped = self._shaped
        return [
            *map(len, self._views),
            *map(Tensor.data_ptr, self.tensors),
            *map(Tensor.stride, shaped),
            *map(_shape, shaped),
            *map(_requires_grad, shaped),
            *map(_gradient_hooks, self._trained),
            _ambient_obstacle(),
            calls.enabled(),
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch_internals.backend_flags(),
        ]

    def _obstacles(self, value: Any, path: str) -> Iterator[str]:
        """Watch `value` and all that it holds, and name each thing that prevents recording."""
        if isinstance(value, _CONSTANTS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            yield from self._tensor_obstacles(value, path)
        elif isinstance(value, torch.Generator):
            self.generators.append(value)
        elif isinstance(value, (*_CONTAINERS, tuple)) and not callable(value):
            for key, item in self._watched_items(value):
                if not isinstance(item, _CONSTANTS) and not _is_unused(key):
                    yield from self._obstacles(item, _extended(path, key))
        elif isinstance(value, partial):
            yield from self._obstacles((value.func, value.args, value.keywords), path)
        elif not _is_torch_function(value):
            yield from self._part_obstacles(value, path)

    def _tensor_obstacles(self, tensor: Tensor, path: str) -> Iterator[str]:
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
            yield f"{path} is a special kind of tensor"
        self.tensors.append(tensor)
        if tensor.device != self._device:
            yield f"{path} is on {tensor.device}"
        for hooks in _gradient_hooks(tensor):
            yield from self._obstacles(hooks, f"a hook on {path}")

    def _part_obstacles(self, part: Any, path: str) -> Iterator[str]:
        kind = type(part)
        if isinstance(part, nn.Module):
            kind = parametrize.type_before_parametrizations(part)
        owner = part.__self__ if isinstance(part, MethodType) else None
        if kind not in _built_in_classes():
            self.built_in = False
            if not (getattr(part, "capturable", False) or getattr(owner, "capturable", False)):
                name = getattr(part, "__qualname__", kind.__qualname__)
                yield f"{path} ({name}) is not declared capturable"
        elif getattr(part, "track_running_stats", False) and part.momentum is None:
            yield f"{path} counts its batches on the host, since its momentum is None"
        elif not getattr(part, "capturable", True):
            yield f"{path} is declared not capturable"
        yield from self._obstacles(owner, path)
        yield from self._obstacles(getattr(part, "__dict__", None), path)

    def _watched_items(self, container: Any) -> Iterable[tuple[Any, Any]]:
        items = container.items() if isinstance(container, dict) else enumerate(container)
        if isinstance(container, tuple):
            return items
        self._copies[id(container)] = container.copy()
        before = self._earlier._copies.get(id(container)) if self._earlier else None
        if isinstance(before, list) and len(container) > len(before):
            return ()  # The work logs to this list.
        if isinstance(before, dict) and (counters := _advanced_counters(before, container)):
            self._views.append(_ValuesWithout(container, counters))
        elif type(container) in (dict, list) or (isinstance(container, dict) and not container):
            self._containers.append(container)
        else:  # An OrderedDict keeps an order of its own.
            self._views.append(_values(container))
        return list(items)


class _ValuesWithout:
    """A live view of a dict's values, less those of some keys."""

    def __init__(self, mapping: dict[Any, Any], keys: set[Any]) -> None:
        self._mapping, self._keys = mapping, keys

    def __iter__(self) -> Iterator[Any]:
        return (value for key, value in self._mapping.items() if key not in self._keys)

    def __len__(self) -> int:
        return len(self._mapping)


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _advanced_counters(before: dict[Any, Any], after: dict[Any, Any]) -> set[Any]:
    return {key for key, value in before.items() if type(value) is int and after.get(key) != value}


def _ambient_obstacle() -> str | None:
    if torch_internals.has_global_hooks():
        return "a hook is registered for all modules"
    mode = torch_internals.active_mode()
    return mode and f"{mode} is active"


def _extended(path: str, key: Any) -> str:
    """The path to an item as a user would write it, without the dicts that a module keeps."""
    if not isinstance(key, str | int) or key in torch_internals.MODULE_REGISTRIES:
        return path
    if path.startswith("a hook"):
        return path
    if key in torch_internals.CALL_HOOKS:
        return f"a hook on {path}"
    return f"{path}.{key}".lstrip(".")


def _is_unused(key: Any) -> bool:
    return isinstance(key, str) and key in torch_internals.STATE_DICT_HOOKS


def _is_torch_function(value: Any) -> bool:
    name = getattr(value, "__name__", "")
    return any(vars(namespace).get(name) is value for namespace in (torch, nn, functional))


@cache
def _built_in_classes() -> set[type]:
    classes = {Batch, parametrize.ParametrizationList, *torch_internals.PARAMETRIZATIONS}
    for package, names in _BUILT_IN.items():
        for name in names.split():
            classes.update(
                kind for _, kind in getmembers(import_module(f"{package}.{name}"), isclass)
            )
    return classes
