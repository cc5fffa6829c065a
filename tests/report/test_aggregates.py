import numpy as np
import pytest
from scipy.stats import trim_mean

from rainbowx.envs.atari.games import list_games
from rainbowx.report.aggregates import aggregate
from rainbowx.report.atari_scores import SUITES, human_normalised, standard_game


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (5, 3), (26, 5), (4, 4)])
def test_values_are_those_of_the_definitions(shape):
    scores = np.random.default_rng(0).lognormal(size=shape)
    assert {name: estimate.value for name, estimate in aggregate(scores).items()} == pytest.approx(
        {
            "mean": scores.mean(),
            "median": np.median(scores.mean(1)),
            "iqm": trim_mean(scores, 0.25, axis=None),
            "optimality_gap": 1 - np.minimum(scores, 1).mean(),
        }
    )


def test_a_game_with_more_runs_weighs_no_more():
    for estimate in aggregate([[0.0] * 10, [1.0] * 2]).values():
        assert estimate.value == pytest.approx(0.5)


def test_runs_are_resampled_within_each_game():
    for estimate in aggregate([[0.1, 0.1], [5.0, 5.0], [0.7, 0.7]]).values():
        assert [estimate.low, estimate.high] == pytest.approx([estimate.value] * 2)


def test_the_interval_of_the_mean_has_the_width_that_theory_gives_and_repeats():
    scores = np.random.default_rng(1).normal(np.arange(4)[:, None], 1, (4, 50))
    mean = aggregate(scores)["mean"]
    error = np.sqrt(scores.var(1).sum() / 50) / 4
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * error, rel=0.05)
    assert aggregate(scores[:, ::-1])["mean"] == mean


def test_one_run_of_a_game_gives_no_interval():
    assert aggregate([[0.1, 0.3], [0.5]])["iqm"].low is None


def test_the_suites_are_real_games_with_human_scores():
    assert [len(set(games)) for games in SUITES.values()] == [5, 26, 57]
    assert {*SUITES["atari5"], *SUITES["atari100k"]} <= set(SUITES["atari57"]) <= set(list_games())
    assert [human_normalised("pong", score) for score in (-20.7, 14.6)] == [0, 1]
    assert human_normalised("tetris", 1) is None
    assert standard_game({"game": "pong", "mode": 1}) is None
