import numpy as np
from numpy.testing import assert_allclose

from rainbowx.report.curves import Curve, outside, pool, read_curve, smooth
from rainbowx.report.panels import PANELS


def curve(x, y):
    return Curve(np.array(x, float), np.array(y, float))


def test_rows_without_a_number_and_the_warm_up_are_left_out():
    rows = [
        {"kind": "train", "step": 1, "updates": 0, "loss": None, "steps_per_second": 9000},
        {"kind": "episode", "step": 1, "return": 5},
        {"kind": "train", "step": 2, "updates": 1, "loss": float("nan"), "steps_per_second": 30},
        {"kind": "train", "step": 3, "updates": 2, "loss": 0.5, "steps_per_second": 20},
    ]
    assert_allclose(read_curve(rows, PANELS["loss"], "step"), [[3], [0.5]])
    assert_allclose(read_curve(rows, PANELS["speed"], "step"), [[2, 3], [30, 20]])
    assert_allclose(read_curve(rows[:1], PANELS["speed"], "step"), [[1], [9000]])
    assert read_curve(rows, PANELS["evaluation"], "step").x.size == 0


def test_smoothing_a_line_leaves_it_on_that_line():
    x = np.sort(np.random.default_rng(0).uniform(0, 1000, 5000))
    smoothed = smooth(Curve(x, 3 * x + 1), 20)
    assert len(smoothed.x) == 20
    assert_allclose(smoothed.y, 3 * smoothed.x + 1)


def test_episodes_that_end_together_are_averaged():
    assert_allclose(smooth(curve([8, 8, 16], [1, 3, 7]), 100), [[8, 16], [2, 7]])


def test_a_band_covers_only_what_every_seed_has_reached():
    short, long = curve([0, 10], [0, 10]), curve([0, 5, 20], [2, 9, 24])
    band = pool([short, long])
    assert_allclose(band, [[0, 5, 10], [1, 7, 12], [1, 2, 2]])
    assert outside(short, band) == []
    assert_allclose(outside(long, band), [[[10, 20], [14, 24]]])


def test_seeds_that_do_not_overlap_are_kept_apart():
    early, late = curve([1], [5]), curve([2], [7])
    band = pool([early, late])
    assert band.x.size == 0
    assert_allclose(outside(late, band), [late])
