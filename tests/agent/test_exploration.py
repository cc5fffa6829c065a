import numpy as np
import pytest

from rainbowx.agent.exploration import epsilon_greedy, softmax

VALUES = np.array([0.5, 2.0, -1.0, 1.5], np.float32)
DRAWS = 100_000


def shares(rule, setting, values=VALUES):
    actions = rule(np.tile(values, (DRAWS, 1)), setting, np.random.default_rng(0))
    return np.bincount(actions, minlength=len(values)) / DRAWS


@pytest.mark.parametrize("epsilon", [0, 0.1, 1])
def test_epsilon_is_spread_over_all_actions(epsilon):
    expected = epsilon / 4 + (1 - epsilon) * np.array([0, 1, 0, 0])
    np.testing.assert_allclose(shares(epsilon_greedy, epsilon), expected, rtol=0.06)


@pytest.mark.parametrize("temperature", [0.3, 1, 10])
def test_softmax_has_the_boltzmann_distribution(temperature):
    odds = np.exp(VALUES / temperature)
    np.testing.assert_allclose(shares(softmax, temperature), odds / odds.sum(), atol=0.005)


def test_softmax_is_greedy_when_cold_and_does_not_overflow():
    assert shares(softmax, 0).tolist() == shares(softmax, 1, VALUES * 1e30).tolist() == [0, 1, 0, 0]
