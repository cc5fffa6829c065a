"""Descriptions of Gymnasium's spaces that can be stored as JSON, and used without Gymnasium.

A space of observations checks a value and flattens it, in the order that Gymnasium does. A space
of actions numbers its members from 0, with the last component varying fastest.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from numbers import Integral
from reprlib import repr as short
from typing import Any
from zlib import crc32

import numpy as np

FLOAT32_MAX = np.finfo(np.float32).max
MAX_OUTLINE_LENGTH = 400


class MisfitError(ValueError):
    """A value does not belong to its space. The message is to follow the value's name."""


def as_numbers(value: Any) -> np.ndarray:
    """An array from a number, a list, an array or a tensor."""
    try:
        if is_tensor := hasattr(value, "detach"):
            value = value.detach().cpu()
        # NumPy has no bfloat16.
        array = np.asarray(value.float() if is_tensor and "bfloat" in str(value.dtype) else value)
        if array.dtype.kind == "O" and value is not None:
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise MisfitError(f" is {short(value)}, which is not made of numbers")
    return array


def require_fit(array: np.ndarray, dtype: np.dtype, space: object) -> None:
    """Refuse a value that `dtype` would change. Floats may be rounded, but must be finite."""
    if dtype.kind == "f":
        if array.dtype.kind == "f" and not (fits := np.abs(array) <= FLOAT32_MAX).all():
            raise MisfitError(f" holds {array[~fits][0]!s}, which is not a finite float32")
    elif not np.can_cast(array.dtype, dtype):
        with np.errstate(invalid="ignore"):
            fits = array.astype(dtype) == array
        if not fits.all():
            raise MisfitError(f" holds {array[~fits][0]!s}, which does not fit {space}")


def _shaped(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The value in this shape, if that needs no broadcast and leaves no doubt about the order."""
    array = as_numbers(value)
    if array.shape == shape:
        return array
    theirs, ours = ([side for side in sides if side != 1] for sides in (array.shape, shape))
    if array.size != prod(shape) or (theirs != ours and min(len(theirs), len(ours)) > 1):
        raise MisfitError(f" has the shape {array.shape}, not {shape}")
    return array.reshape(shape)


@dataclass(frozen=True)
class Box:
    """An array of numbers. Many environments overstep their bounds, so those are not enforced."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"Box({self.shape}, {self.dtype})"

    @property
    def width(self) -> int:
        return prod(self.shape)

    def check(self, value: Any) -> np.ndarray:
        array = _shaped(value, self.shape)
        require_fit(array, np.dtype(self.dtype), self)
        return array

    def flatten(self, value: Any, out: np.ndarray) -> None:
        out[...] = self.check(value).ravel()


@dataclass(frozen=True)
class Discrete:
    """One of `n` integers. It flattens to a one-hot vector."""

    n: int
    start: int = 0
    dtype: str = "int64"
    shape = ()

    def __str__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"

    @property
    def width(self) -> int:
        return self.n

    @property
    def count(self) -> int:
        return self.n

    def flatten(self, value: Any, out: np.ndarray) -> None:
        number = value if type(value) is int else _shaped(value, ()).item()
        if not 0 <= number - self.start < self.n or number % 1:
            raise MisfitError(f" is {number}, which is not in {self}")
        out.fill(0)
        out[int(number) - self.start] = 1

    def decode(self, number: Any) -> Any:
        action = number + self.start
        return action if type(action) is int else action.astype(self.dtype)


@dataclass(frozen=True)
class MultiDiscrete:
    """An array of integers. It flattens to one-hot vectors. `nvec` and `start` are flat."""

    shape: tuple[int, ...]
    nvec: tuple[int, ...]
    start: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        start = f", start={np.reshape(self.start, self.shape).tolist()}" if any(self.start) else ""
        return f"MultiDiscrete({np.reshape(self.nvec, self.shape).tolist()}{start})"

    @property
    def width(self) -> int:
        return sum(self.nvec)

    @property
    def count(self) -> int:
        return prod(self.nvec)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.array([self.nvec, self.start, np.cumsum(self.nvec) - self.nvec])

    def flatten(self, value: Any, out: np.ndarray) -> None:
        (sizes, start, offsets), array = self._columns, _shaped(value, self.shape).ravel()
        require_fit(array, np.dtype(np.int64), self)
        digits = array.astype(np.int64) - start
        if (outside := (digits < 0) | (digits >= sizes)).any():
            raise MisfitError(f" holds {array[outside][0]}, which is not in {self}")
        out.fill(0)
        out[offsets + digits] = 1

    def decode(self, number: Any) -> Any:
        digits = np.stack(_digits(number, self.nvec), -1) + self._columns[1]
        return digits.reshape(np.shape(number) + self.shape).astype(self.dtype)


@dataclass(frozen=True)
class Text:
    """A string. It flattens to the index of each character, padded with their number."""

    width: int
    characters: str
    dtype = "int32"

    def __str__(self) -> str:
        return f"Text({self.width}, {self.characters!r})"

    def flatten(self, value: Any, out: np.ndarray) -> None:
        if not (isinstance(value, str) and len(value) <= self.width) or any(
            character not in self.characters for character in value
        ):
            raise MisfitError(f" is {short(value)}, which is not in {self}")
        out.fill(len(self.characters))
        out[: len(value)] = [self.characters.index(character) for character in value]


@dataclass(frozen=True)
class _Compound:
    parts: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.parts))})"

    @property
    def dtype(self) -> str:
        return np.result_type(*(part.dtype for part in self.parts)).name

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def count(self) -> int:
        return prod(part.count for part in self.parts)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each part lies in the flat vector."""
        edges = accumulate((part.width for part in self.parts), initial=0)
        return [slice(*pair) for pair in pairwise(edges)]

    def _flatten_parts(self, value: Any, keys: Iterable[Any], out: np.ndarray) -> None:
        for key, part, place in zip(keys, self.parts, self.slices, strict=True):
            try:
                part.flatten(value[key], out[place])
            except MisfitError as error:
                raise MisfitError(f"[{key!r}]{error}") from None

    def _decode_parts(self, number: Any) -> list[Any]:
        digits = _digits(number, [part.count for part in self.parts])
        return [part.decode(digit) for part, digit in zip(self.parts, digits, strict=True)]


class Tuple(_Compound):
    """Several values in order."""

    def flatten(self, value: Any, out: np.ndarray) -> None:
        is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
        if not is_sequence or len(value) != len(self.parts):
            raise MisfitError(f" is {short(value)}, not a tuple of {len(self.parts)}")
        self._flatten_parts(value, range(len(value)), out)

    def decode(self, number: Any) -> Any:
        return tuple(self._decode_parts(number))


@dataclass(frozen=True)
class Dict(_Compound):
    """Several values by key. They flatten in the space's order, whatever the value's is."""

    keys: tuple[Any, ...]

    def __str__(self) -> str:
        pairs = zip(_plain(self.keys), self.parts, strict=True)
        return f"Dict({', '.join(f'{key!r}: {part}' for key, part in pairs)})"

    def flatten(self, value: Any, out: np.ndarray) -> None:
        if not isinstance(value, Mapping):
            raise MisfitError(f" is {short(value)}, not a dict")
        if missing := [key for key in self.keys if key not in value]:
            raise MisfitError(f" has no key {missing[0]!r}")
        self._flatten_parts(value, self.keys, out)

    def decode(self, number: Any) -> Any:
        return dict(zip(self.keys, self._decode_parts(number), strict=True))


class OneOf(_Compound):
    """An index and a value of that part. The value is padded with its first element."""

    @property
    def width(self) -> int:
        return 1 + max(part.width for part in self.parts)

    def flatten(self, value: Any, out: np.ndarray) -> None:
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        if not (
            is_pair and isinstance(value[0], Integral) and 0 <= int(value[0]) < len(self.parts)
        ):
            raise MisfitError(f" is {short(value)}, not an index and a value of {self}")
        part = self.parts[value[0]]
        part.flatten(value[1], out[1 : 1 + part.width])
        out[0], out[1 + part.width :] = value[0], out[1]


ActionSpace = Discrete | MultiDiscrete | Tuple | Dict
"""`decode` gives the action that has a number, or a batch of actions for an array of numbers."""
Space = ActionSpace | Box | Text | OneOf

_KINDS = {kind.__name__: kind for kind in Space.__args__}


def outline(space: Space) -> str:
    """A short text that differs between spaces whose flat vectors or action numbers differ."""
    text = re.sub(r"(?<=\)), (float|u?int|bool)\d*\)", ")", str(space))
    text = text.encode("ascii", "backslashreplace").decode()
    if len(text) <= MAX_OUTLINE_LENGTH:
        return text
    return f"{text[:MAX_OUTLINE_LENGTH]}... (CRC-32 {crc32(text.encode()):08x})"


def to_json(space: Space) -> dict[str, Any]:
    values = {field.name: getattr(space, field.name) for field in fields(space)}
    if isinstance(space, _Compound):
        values["parts"] = [to_json(part) for part in space.parts]
    if isinstance(space, Dict):
        values["keys"] = _plain(space.keys)
    return {"kind": type(space).__name__, **values}


def from_json(stored: Mapping[str, Any]) -> Any:
    values = {name: _tuples(value) for name, value in stored.items()}
    if "parts" in values:
        values["parts"] = tuple(map(from_json, values["parts"]))
    return _KINDS[values.pop("kind")](**values)


def _digits(number: Any, sizes: Sequence[int]) -> list[Any]:
    return [number // prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes)]


def _plain(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    """The keys as they come back from JSON."""
    text = json.dumps(keys, default=lambda key: int(key) if isinstance(key, Integral) else str(key))
    return _tuples(json.loads(text))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
