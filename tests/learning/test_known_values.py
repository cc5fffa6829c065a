"""Learning a task whose values can be worked out by hand.

There are two states and two actions. From the first state, action 0 pays nothing and leads to the
second, and action 1 pays 0.25 and ends the episode. In the second, both actions end it: action 0
pays 0 or 2, with equal chances, and action 1 pays 0.5.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from rainbowx.learning.optimizers import Adam
from rainbowx.nets.encoders import mlp_encoder
from tests.learning.building import build_learner, build_replay
from tests.reference.rainbow import Recipe

GAMMA, UPDATES, TOLERANCE = 0.8, 300, 0.05
STATES = np.eye(2, dtype=np.float32)
# State, action, reward, and whether it ends. Listing each action twice makes the draws even.
STEPS = [(0, 0, 0, False), (0, 1, 0.25, True), (1, 1, 0.5, True)] * 2
STEPS += [(1, 0, 0, True), (1, 0, 2, True)]

BASE = Recipe(
    history=1,
    actions=2,
    noisy=False,
    dueling="shared",
    returns="scalar",
    squared=True,
    atoms=21,
    reach=2.5,
    quantiles=4,
    kappa=0.05,
    online_taus=8,
    target_taus=8,
    policy_taus=16,
    temperature=0.4,
    bonus_scale=0.5,
    bonus_floor=-10,
    n_step=1,
    alpha=0,
    batch_size=16,
)
CATEGORICAL = replace(BASE, returns="categorical")
RECIPES = {
    "squared, double": BASE,
    "huber, greedy": replace(BASE, squared=False, bootstrap="greedy"),
    "no target": replace(BASE, bootstrap="greedy", target_network=False),
    "munchausen": replace(BASE, bootstrap="munchausen"),
    "munchausen, online bonus": replace(BASE, bootstrap="munchausen", bonus_from="online"),
    "categorical": CATEGORICAL,
    "prioritized": replace(BASE, alpha=1, priority="error", batch_size=128),
    "rainbow": replace(CATEGORICAL, noisy=True, sigma=0.1, alpha=0.5, batch_size=64),
    "quantile": replace(BASE, returns="quantile"),
    "implicit": replace(BASE, returns="implicit", kappa=1.0, batch_size=64),
    "own targets": replace(CATEGORICAL, members=2, coupling="own"),
    "shared targets": replace(CATEGORICAL, members=2, coupling="shared"),
    "joint": replace(CATEGORICAL, members=2, coupling="joint"),
    "with tasks": replace(CATEGORICAL, members=2, coupling="shared", tasks=(("id",), ("cr",))),
}


def true_values(recipe):
    """Q [state, action]."""
    last = np.array([1.0, 0.5])
    if recipe.bootstrap != "munchausen":
        return np.array([[GAMMA * last.max(), 0.25], last])
    # Vieillard et al. 2020, theorem 1: the soft values at temperature (1 − α)τ, plus ατ log π.
    heat, bonus = (1 - recipe.bonus_scale) * recipe.temperature, recipe.bonus_scale
    soft = np.array([[GAMMA * heat * np.logaddexp.reduce(last / heat), 0.25], last])
    log_policy = soft / heat - np.logaddexp.reduce(soft / heat, axis=1, keepdims=True)
    return soft + bonus * recipe.temperature * log_policy


def train(recipe, rate, updates=UPDATES):
    replay = build_replay(recipe, (2,), "float32", gamma=GAMMA)
    for state, action, reward, ends in STEPS:
        replay.add(STATES[state], action, reward, STATES[1], ends, not ends)
    learner = build_learner(
        recipe,
        replay,
        partial(mlp_encoder, layers=[32]),
        input_scale=1,
        optimizer=Adam(1e-6),
        lag=1,
    )
    for update in range(updates):
        learner.update(rate * (1 - update / updates), beta=1.0)
        if update % 10 == 9:
            learner.update_target()
    return learner.policy


def largest_error(policy, recipe):
    # A joint loss fits only the members' mean.
    members = [None] if recipe.coupling == "joint" else range(recipe.members)
    return max(np.abs(policy.values(STATES, m) - true_values(recipe)).max() for m in members)


@pytest.mark.parametrize("name", RECIPES)
def test_it_learns_the_true_values(name):
    recipe = RECIPES[name]
    updates = UPDATES * (3 if recipe.noisy else 1)
    assert largest_error(train(recipe, 0.01, updates), recipe) < TOLERANCE


@pytest.mark.parametrize("name", RECIPES)
def test_it_does_not_at_a_rate_of_zero(name):
    recipe = RECIPES[name]
    policy = train(recipe, 0.0, updates=20)
    assert largest_error(policy, recipe) > 10 * TOLERANCE
    np.testing.assert_array_equal(policy.values(STATES), train(recipe, 0.0, 0).values(STATES))


def test_soft_values_are_far_from_the_hard_ones():
    assert np.abs(true_values(RECIPES["munchausen"]) - true_values(BASE)).max() > 5 * TOLERANCE


@pytest.mark.parametrize("kind", ["categorical", "quantile", "implicit"])
@torch.no_grad()
def test_it_learns_the_spread_of_a_gamble(kind):
    """The first state's action 0 returns 0 or 2γ."""
    policy = train(replace(BASE, returns=kind, atoms=26, batch_size=32), 0.01)
    fractions = torch.tensor([[0.125, 0.25, 0.75, 0.875]]) if kind == "implicit" else None
    learned = policy.returns.decode(policy.network(torch.eye(2)[:1, None], None, fractions))[
        0, 0, 0
    ]
    if kind == "categorical":
        support = policy.returns.support
        near = [learned[(support - value).abs() < 0.25].sum().item() for value in (0, 2 * GAMMA)]
        assert near == pytest.approx([0.5, 0.5], abs=TOLERANCE)
    else:
        assert learned.tolist() == pytest.approx([0, 0, 2 * GAMMA, 2 * GAMMA], abs=2 * TOLERANCE)
