import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rainbowx import SumTree


def tree_of(values, capacity=None):
    tree = SumTree(capacity or len(values))
    tree.set(np.arange(len(values)), values)
    return tree


def test_equal_leaves_at_a_capacity_of_three():
    assert tree_of([1, 1, 1]).find([0.5, 1.5, 2.5]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("capacity", [1, 5, 8, 9, 64, 65, 1000, 1_000_000])
def test_agrees_with_a_cumulative_sum(capacity):
    rng = np.random.default_rng(capacity)
    values = rng.integers(0, 4, capacity)  # Whole numbers, so that ties are exact.
    values[capacity // 2] = 1
    tree, masses = tree_of(values), rng.integers(2 * values.sum(), size=5000) / 2
    assert tree.total == values.sum()
    assert np.array_equal(tree.find(masses), np.searchsorted(values.cumsum(), masses, "right"))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 700), st.lists(st.tuples(st.integers(0, 699), st.floats(0, 1e298))))
def test_any_values_give_a_positive_leaf_near_the_mass(capacity, writes):
    tree, values = SumTree(capacity), np.zeros(capacity)
    writes = [(0, 5e-324)] + [(index % capacity, value) for index, value in writes]
    tree.set(*zip(*writes, strict=True))
    for index, value in writes:
        values[index] = value
    assert np.array_equal(tree.get(np.arange(capacity)), values)
    assert tree.total == tree_of(values).total == pytest.approx(values.sum(), rel=1e-12, abs=0)
    if values.any():
        ends = values.cumsum()
        masses = np.concatenate([np.nextafter(ends, 0), ends, np.nextafter(ends, np.inf)])
        found, slack = tree.find(masses), 1e-12 * ends[-1] + 5e-324
        assert values[found].all()
        assert (ends[found] + slack >= masses).all()
        assert (ends[found] - values[found] - slack <= masses).all()


def test_rounding_at_a_boundary_never_finds_an_empty_leaf():
    for seed in range(50):
        values = np.random.default_rng(seed).random(100)
        values[[0, 99]] = 0
        tree = tree_of(values, 500)
        masses = [0, np.nextafter(tree.total, 0), tree.total, np.nextafter(tree.total, np.inf)]
        assert tree.find(masses).tolist() == [1, 98, 98, 98]


def test_a_million_updates_leave_no_drift():
    tree, rng = SumTree(1000), np.random.default_rng(0)
    for _ in range(2000):
        tree.set(rng.integers(1000, size=500), 10 ** rng.uniform(-8, 8, 500))
    for index in range(1000):
        tree.set(index, 1e-6 if index == 7 else 0)
    assert tree.total == 1e-6
    assert (tree.find(np.linspace(0, 1e-6, 1000)) == 7).all()


@pytest.mark.parametrize(
    ("indices", "values", "error", "message"),
    [
        ([0, 1], [5, np.nan], ValueError, r"values\[1\] is nan"),
        ([0, 1], [5, np.inf], ValueError, r"values\[1\] is inf"),
        ([0, 1], [5, -1], ValueError, r"values\[1\] is -1"),
        ([0, 1], [5, 1e308], ValueError, r"values\[1\]"),
        ([0, 3], [5, 5], IndexError, r"indices\[1\] is 3"),
        ([0, -1], [5, 5], IndexError, r"indices\[1\] is -1"),
        ([0, 1.5], [5, 5], ValueError, r"indices\[1\] is 1.5"),
        ([True, False], [5, 5], ValueError, "indices has dtype bool"),
        ([0, 1], [5, 5, 5], ValueError, r"values has shape \(3,\); expected \(2,\)"),
    ],
)
def test_a_bad_write_is_named_and_changes_nothing(indices, values, error, message):
    tree = tree_of([1, 2, 3])
    with pytest.raises(error, match=message):
        tree.set(indices, values)
    assert (tree.get([0, 1, 2]).tolist(), tree.total) == ([1, 2, 3], 6)


def test_bad_reads_and_capacities_are_refused():
    with pytest.raises(ValueError, match="every value is zero"):
        SumTree(4).find([0])
    for mass in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match=r"masses\[0\]"):
            tree_of([1]).find([mass])
    with pytest.raises(IndexError):
        SumTree(4).get([4])
    for capacity in (0, -1, 2.5, 10**10, 10**30, "8"):
        with pytest.raises(ValueError, match="capacity"):
            SumTree(capacity)


def test_takes_scalars_and_any_shape():
    tree = SumTree(1e3)
    tree.set(np.arange(8, dtype=np.uint8)[::2], 1)
    tree.set([], [])
    assert (len(tree), tree.find(1.5), tree.get(2)) == (1000, 2, 1)
    assert tree.find(np.float32([[0, 2], [1, 3]]).T).tolist() == [[0, 2], [4, 6]]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_independent(duplicate):
    tree = tree_of([1, 2])
    twin = duplicate(tree)
    tree.set(0, 5)
    assert (twin.total, tree.total) == (3, 7)
