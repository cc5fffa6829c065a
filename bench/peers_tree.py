"""Finding and setting a batch of leaves, beside Tianshou's tree.

python bench/peers_tree.py [--capacities 1000000]
"""

import argparse
import sys

import numpy as np
from tianshou.data import SegmentTree

from rainbowx.benchmarks.timing import side_by_side
from rainbowx.benchmarks.tree import BATCH_SIZES, CAPACITIES, find_and_set, leaf_values, our_call

TARGET, TARGET_CAPACITY = 4, 1_000_000


def tianshou_call(capacity, batch_size):
    tree = SegmentTree(capacity)
    tree[np.arange(capacity)] = leaf_values(capacity)
    return find_and_set(tree.get_prefix_sum_idx, tree.__setitem__, tree.reduce, batch_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--capacities", nargs="+", type=int, default=CAPACITIES)
    makers = {"rainbowx": our_call, "Tianshou": tianshou_call}
    print("| Leaves | Batch |", *(f"{name}, µs |" for name in makers), "Ratio to Tianshou |")
    print("|---" * (len(makers) + 3) + "|")
    missed = False
    for capacity in parser.parse_args().capacities:
        for batch_size in BATCH_SIZES:
            calls = {name: make(capacity, batch_size) for name, make in makers.items()}
            seconds = side_by_side(calls, 0.3)
            ratio = seconds["Tianshou"] / seconds["rainbowx"]
            missed |= capacity == TARGET_CAPACITY and ratio < TARGET
            cells = (f"{time * 1e6:,.1f} |" for time in seconds.values())
            print(f"| {capacity:,} | {batch_size} |", *cells, f"{ratio:.1f} |", flush=True)
    print(f"The target is a ratio of {TARGET} at {TARGET_CAPACITY:,} leaves.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
