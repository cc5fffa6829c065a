"""Non-negative values with search by cumulative sum, for prioritized sampling."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rainbowx import _core
from rainbowx.replay.arguments import floats, integers
from rainbowx.system.scalars import whole_number


class SumTree:
    """`capacity` float64 leaves, all zero at first.

    Every method takes a batch of any shape, or a scalar. Sums are recomputed from the leaves below
    them, so they never drift. A call that raises has changed nothing.

    Args:
        capacity: The number of leaves.
    """

    def __init__(self, capacity: int) -> None:
        self._tree = _core.SumTree(whole_number("capacity", capacity))

    def __len__(self) -> int:
        return self.capacity

    def __repr__(self) -> str:
        return f"SumTree(capacity={self.capacity}, total={self.total})"

    def __getstate__(self) -> tuple[NDArray[np.float64]]:
        return (self.get(np.arange(self.capacity)),)

    def __setstate__(self, state: tuple[NDArray[np.float64]]) -> None:
        (leaves,) = state
        self._tree = _core.SumTree(len(leaves))
        self.set(np.arange(len(leaves)), leaves)

    @property
    def capacity(self) -> int:
        """The number of leaves."""
        return self._tree.capacity

    @property
    def total(self) -> float:
        """The sum of all leaves."""
        return self._tree.total

    def set(self, indices: ArrayLike, values: ArrayLike) -> None:
        """Set some leaves.

        Args:
            indices: [B] leaves. Where one is repeated, its last value wins.
            values: [B] finite numbers that are not negative, or one number for all the leaves.
        """
        indices, values = integers("indices", indices), floats("values", values)
        if values.shape != indices.shape:
            if values.ndim:
                raise ValueError(f"values has shape {values.shape}; expected {indices.shape}")
            values = np.full(indices.shape, values)
        self._tree.set(indices, values)

    def get(self, indices: ArrayLike) -> NDArray[np.float64]:
        """The values [B] of some leaves.

        Args:
            indices: [B] leaves.
        """
        return self._tree.get(integers("indices", indices))[()]

    def find(self, masses: ArrayLike) -> NDArray[np.int64]:
        """For each mass, the first leaf whose cumulative sum exceeds it.

        A leaf of value zero is never returned: masses from `total` up give the last positive one.

        Args:
            masses: [B] finite numbers that are not negative.
        """
        return self._tree.find(floats("masses", masses))[()]
