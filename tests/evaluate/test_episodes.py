import numpy as np
import pytest

import rainbowx as rx
from rainbowx.envs.settings import GymSettings
from rainbowx.evaluate import episodes
from rainbowx.evaluate.episodes import Protocol, Scores, mean_best_value, play_episodes
from tests.train.runs import CARTPOLE, configure, train


def test_a_summary_has_the_sample_standard_deviation():
    summary = Scores([1.0, 8.0, 3.0], [4, 5, 6]).summary()
    assert [summary[key] for key in ("mean", "std", "min", "max")] == [4, 13**0.5, 1, 8]
    assert Scores([5.0], [1]).summary()["std"] == 0


def test_the_mean_best_value_weighs_every_state_alike(cartpole_run):
    policy = rx.load_policy(cartpole_run)
    states = np.random.default_rng(0).normal(size=(150, 1, 4)).astype(np.float32)
    assert mean_best_value(policy, states) == pytest.approx(policy.values(states).max(1).mean())


def test_later_batches_of_episodes_have_new_starts(monkeypatch):
    monkeypatch.setattr(episodes, "MAX_ENVIRONMENTS", 2)
    protocol, starts = Protocol(GymSettings("CartPole-v1"), 1, False, 1), []
    play_episodes(None, protocol, 5, 0, watch=lambda pool, _: starts.extend(pool.obs.copy()))
    assert len(np.unique(starts, axis=0)) == len(starts) == 5


def test_noise_is_on_only_if_it_is_asked_for(tmp_path):
    settings = {**CARTPOLE, "network": {"noisy": True, "sigma": 5}, "evaluation.epsilon": 0}
    policy = train(configure(**settings), tmp_path).loop.policy

    def play(noise):
        protocol = Protocol.of(configure(**settings, **{"evaluation.noise": noise}))
        assert protocol.describe()["noise"] is noise
        return play_episodes(policy, protocol, 8, seed=0).returns

    assert play(False) != play(True) == play(True)
