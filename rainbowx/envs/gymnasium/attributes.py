"""Digests of an environment's attributes, which show whether it keeps state between episodes.

They are only ever compared. Setting attributes from a checkpoint would be unsafe, since a plain
number may be a process id or a simulator's handle.
"""

import itertools
import random
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from logging import Logger
from operator import length_hint
from types import ModuleType
from typing import Any
from zlib import crc32

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import PassiveEnvChecker, RecordEpisodeStatistics

UNREADABLE = -1
"""Stands for the digest of an iterator that does not tell its position, such as a generator."""
MAX_DEPTH = 4
MAX_ITEMS = 32
"""Of a longer collection, only the length and this many items at each end are read."""
MAX_VALUES = 512
"""The most values that are read of one attribute."""
MAX_ELEMENTS = 4096
"""A larger array is read at about this many evenly spaced places."""

_NUMBERS = (int, float, np.number, np.bool_)
_PLAIN = (*_NUMBERS, str, bytes, Enum, type(None), itertools.count)
_STATELESS = (gymnasium.Env, gymnasium.Space, EnvSpec, Logger, ModuleType)
_OBSERVERS = (PassiveEnvChecker, RecordEpisodeStatistics)
"""Wrappers whose state has no effect on an episode."""


def attribute_digests(env: Any) -> dict[int, tuple[str, int]]:
    """The name and the digest of each attribute of the environment and its wrappers.

    Each key is a digest of where the attribute is. Those that hold nothing readable, such as a
    simulator in C++, are left out.
    """
    digests = {}
    for depth, layer in enumerate(layers(env)):
        if isinstance(layer, _OBSERVERS):
            continue
        # A counter may also be kept in the class, for all copies to share.
        in_classes = (item for base in type(layer).__mro__[::-1] for item in vars(base).items())
        shared = {
            name: value
            for name, value in in_classes
            if isinstance(value, (*_NUMBERS, Iterator)) and not name.startswith("__")
        }
        for name, value in (shared | vars(layer)).items():
            if parts := list(itertools.islice(_read(value, MAX_DEPTH), MAX_VALUES)):
                digest = UNREADABLE if None in parts else crc32(b" ".join(filter(None, parts)))
                label = f"{type(layer).__name__}.{name}"
                digests[crc32(f"{depth} {label}".encode())] = label, digest
    return digests


def differing_attributes(env: Any, digests: Mapping[int, int]) -> dict[str, bool]:
    """The attributes that may differ from those of `digests`, and whether each surely does."""
    return {
        name: digest != UNREADABLE
        for key, (name, digest) in attribute_digests(env).items()
        if key in digests and (digest != digests[key] or digest == UNREADABLE)
    }


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def _read(value: Any, depth: int) -> Iterator[bytes | None]:
    """The bytes of whatever can be read of a value, and None for an unreadable iterator."""
    if isinstance(value, _PLAIN):
        yield repr(value[:MAX_ELEMENTS] if isinstance(value, str | bytes) else value).encode()
    elif isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            yield value.flat[:: value.size // MAX_ELEMENTS + 1].tobytes()
    elif isinstance(value, np.random.Generator):
        yield repr(value.bit_generator.state).encode()
    elif isinstance(value, np.random.RandomState):
        yield from _read(value.get_state(legacy=False), MAX_DEPTH)
    elif type(value) is random.Random:
        yield repr(value.getstate()).encode()
    elif isinstance(value, Iterator):
        if not hasattr(value, "write"):  # A file that it logs to is an iterator too.
            yield None if (left := length_hint(value, -1)) < 0 else b"%d" % left
    elif isinstance(value, set | frozenset):
        yield b"%d" % len(value)  # Its order differs from one process to the next.
    elif depth and isinstance(value, list | tuple | deque | dict):
        yield b"%d" % len(value)
        items = value.values() if isinstance(value, dict) else value
        ends = (itertools.islice(order, MAX_ITEMS) for order in (items, reversed(items)))
        for item in items if len(items) <= 2 * MAX_ITEMS else itertools.chain(*ends):
            yield from _read(item, depth - 1)
    elif depth and not callable(value) and not isinstance(value, _STATELESS):
        for name, item in getattr(value, "__dict__", {}).items():
            if not name.startswith("__"):
                yield from _read(item, depth - 1)
