"""The global generators of `np.random` and `random`, which users' code may draw on or seed."""

import ctypes
import random
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_WORDS = 624
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]


def _python_state_in_place() -> memoryview:
    """The position and the words of Python's generator, which follow its object's header.

    `random` cannot be given another generator, and `getstate` and `setstate` convert 625 integers,
    which takes longer than a step of a cheap environment. Copying the bytes does not.
    """
    address = id(_PYTHON) + object.__basicsize__
    view = memoryview((ctypes.c_ubyte * (4 * (_WORDS + 1))).from_address(address)).cast("B")
    *words, position = random.getstate()[1]
    assert view == array("I", [position, *words]).tobytes(), "This is not CPython's generator."
    return view


_PYTHON_STATE = _python_state_in_place()


class Generators:
    """A state of both generators. `install` makes it the global one, and `keep` takes it back.

    As a context manager it does both, and then puts back the state that it found.
    """

    def __init__(self, numpy: np.random.BitGenerator | None = None) -> None:
        """It is a copy of the global state, but for any `numpy` generator that is given."""
        self._numpy = numpy or np.random.get_bit_generator()
        self._python = memoryview(bytearray(len(_PYTHON_STATE)))
        self.keep()

    @classmethod
    def seeded(cls, seed: int) -> "Generators":
        with (generators := cls(np.random.MT19937(0))):
            seed_generators(seed)
        return generators

    def install(self) -> None:
        np.random.set_bit_generator(self._numpy)
        _PYTHON_STATE[:], _PYTHON.gauss_next = self._python, self._gauss

    def keep(self) -> None:
        self._python[:], self._gauss = _PYTHON_STATE, _PYTHON.gauss_next

    def __enter__(self) -> None:
        self._found = Generators()
        self.install()

    def __exit__(self, *_: object) -> None:
        self.keep()
        self._found.install()


def seed_generators(seed: int) -> None:
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def forked_generators(seed: int) -> Iterator[None]:
    """Seeds both generators for the block, and leaves no trace in them."""
    # Installing a generator drops the normal number that NumPy has in reserve, and this does not.
    numpy = np.random.get_state(legacy=False)
    try:
        with Generators.seeded(seed):
            yield
    finally:
        np.random.set_state(numpy)


def generators_state() -> dict[str, np.ndarray]:
    """Each generator's words and position, and then its normal number in reserve, or NaN."""
    _, words, position, has_gauss, gauss = np.random.get_state()
    _, python, python_gauss = random.getstate()
    return {
        "numpy": np.array([*words, position, gauss if has_gauss else None], float),
        "python": np.array([*python, python_gauss], float),
    }


def restore_generators(numpy: np.ndarray, python: np.ndarray) -> None:
    # NumPy does not check the position, and would read past its words.
    if numpy.shape != (_WORDS + 2,) or not 0 <= numpy[_WORDS] <= _WORDS:
        raise ValueError("its state of np.random is not valid")
    *words, position, gauss = numpy.tolist()
    key = np.array(list(map(int, words)), np.uint32)
    np.random.set_state(("MT19937", key, int(position), int(not np.isnan(gauss)), gauss))
    *words, gauss = python.tolist()
    random.setstate((3, tuple(map(int, words)), None if np.isnan(gauss) else gauss))
