import numpy as np
import pytest

from rainbowx.config.loading import resolve
from rainbowx.device.backends import Backend
from rainbowx.envs.pool import EnvPool
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.bootstrap import Double, Greedy
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam
from rainbowx.run.loop import Loop


def new_loop(preset, *settings):
    config, _ = resolve([preset, "smoke"], [("env.game", "pong"), *settings])
    with EnvPool(config.env.settings(), config.env.count, config.seed) as envs:
        return Loop(config, envs, Backend())


@pytest.mark.parametrize("dueling", ["shared", "none"])
def test_values_on_a_lopsided_log_support_start_near_zero(dueling):
    policy = new_loop("fast", ("network.dueling", dueling)).policy
    assert policy.returns.support.mean() > 4
    assert np.abs(policy.values(np.zeros((4, 84, 84), np.uint8))).max() < 0.5


def test_decay_and_advantage_learning_are_built_only_when_set():
    fast, der = new_loop("fast").learner, new_loop("der").learner
    assert (type(fast.optimizer), type(fast.objective.bootstrap)) == (Decaying, AdvantageLearning)
    assert (type(der.optimizer), type(der.objective.bootstrap)) == (Adam, Double)


def test_taking_out_double_q_keeps_advantage_learning():
    bootstrap = new_loop("fast", ("bootstrap", "greedy")).learner.objective.bootstrap
    assert (type(bootstrap.rule), bootstrap.share) == (Greedy, 0.5)
