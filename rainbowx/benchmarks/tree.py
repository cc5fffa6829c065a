"""The sum tree's part in an update: finding a batch of leaves, and giving them new values."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np

from rainbowx.benchmarks.timing import Measurement, seconds_per_call
from rainbowx.replay.sum_tree import SumTree

CAPACITIES = (10_000, 100_000, 1_000_000, 10_000_000)
BATCH_SIZES = (32, 512)


def leaf_values(count: int) -> np.ndarray:
    return np.sqrt(np.random.default_rng(0).exponential(size=count))


def find_and_set(
    find: Callable[[np.ndarray], Any],
    store: Callable[[Any, np.ndarray], object],
    total: Callable[[], float],
    batch_size: int,
) -> Callable[[], None]:
    """The timed call, for any tree. Its draws are made in advance, and do not fit a cache."""
    shape = (2**20 // batch_size, batch_size)
    fractions: np.ndarray = (np.arange(batch_size) + np.random.default_rng(1).random(shape)) / batch_size
    batches = cycle(zip(fractions, leaf_values(2**20).reshape(shape), strict=True))

    def call() -> None:
        fraction, values = next(batches)
        store(find(fraction * total()), values)

    return call


def our_call(capacity: int, batch_size: int) -> Callable[[], None]:
    tree = SumTree(capacity)
    tree.set(np.arange(capacity), leaf_values(capacity))
    return find_and_set(tree.find, tree.set, lambda: tree.total, batch_size)


def run() -> list[Measurement]:
    return [
        Measurement(
            "find and set",
            f"{capacity:,} leaves, batch of {batch_size}",
            seconds_per_call(our_call(capacity, batch_size), 0.3) * 1e6,
            "µs",
        )
        for capacity in CAPACITIES
        for batch_size in BATCH_SIZES
    ]
