"""Finding and setting a batch of leaves, compared with Tianshou's tree.

python bench/peers_tree.py [--capacities 1000000]
"""

import sys

import numpy as np
from tables import Table, table_parser
from tianshou.data import SegmentTree

from rainbowx.benchmarks.timing import side_by_side
from rainbowx.benchmarks.tree import BATCH_SIZES, CAPACITIES, find_and_set, leaf_values, our_call

TARGET, TARGET_CAPACITY = 4, 1_000_000
COLUMNS = {
    "leaves": ("Leaves", ","),
    "batch_size": ("Batch", ""),
    "rainbowx": ("rainbowx, µs", ",.1f"),
    "tianshou": ("Tianshou, µs", ",.1f"),
    "ratio": ("Ratio", ".1f"),
}


def tianshou_call(capacity, batch_size):
    tree = SegmentTree(capacity)
    tree[np.arange(capacity)] = leaf_values(capacity)
    return find_and_set(tree.get_prefix_sum_idx, tree.__setitem__, tree.reduce, batch_size)


def main():
    parser = table_parser(__doc__)
    parser.add_argument("--capacities", nargs="+", type=int, default=CAPACITIES)
    options = parser.parse_args()
    table = Table(COLUMNS, options.json)
    makers = {"rainbowx": our_call, "tianshou": tianshou_call}
    for capacity in options.capacities:
        for batch_size in BATCH_SIZES:
            calls = {name: make(capacity, batch_size) for name, make in makers.items()}
            times = {name: seconds * 1e6 for name, seconds in side_by_side(calls, 0.3).items()}
            ratio = times["tianshou"] / times["rainbowx"]
            table.add(leaves=capacity, batch_size=batch_size, **times, ratio=ratio)
    print(f"The target is a ratio of {TARGET} at {TARGET_CAPACITY:,} leaves.")
    return int(any(row["ratio"] < TARGET for row in table.rows if row["leaves"] == TARGET_CAPACITY))


if __name__ == "__main__":
    sys.exit(main())
