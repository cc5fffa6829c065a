import numpy as np
import pytest

import rainbowx as rx
from rainbowx.envs.settings import GymSettings
from rainbowx.evaluate import episodes
from rainbowx.evaluate.episodes import Protocol, mean_best_value, play_episodes
from rainbowx.evaluate.playing import Scores
from rainbowx.system.digits import format_score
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


@pytest.mark.parametrize(
    ("env_limit", "limit", "truncated_at"), [(None, 3, []), (None, 2, [2, 2]), (1, 9, [1, 1])]
)
def test_a_score_says_which_episodes_were_cut_short(env_limit, limit, truncated_at):
    protocol = Protocol(
        GymSettings("tests.envs.toys:Counter", max_steps=env_limit), 1, False, limit
    )
    assert play_episodes(None, protocol, 2, 0).summary()["truncated_at"] == truncated_at


def test_small_scores_keep_their_digits_and_cuts_are_printed(cli, tmp_path):
    task = ("--env", "tests.envs.toys:Counter", "--set", "env.kwargs.rewards=[0.961,0,0]")
    options = (*task, "evaluation.max_steps=2", "evaluation.episodes=2")
    trained = cli("train", *options, "--preset", "smoke", "--out", tmp_path)[1]
    assert "score 0.961" in trained
    assert "0.961 ± 0.0 over 2 episodes, 2 cut short at 2 steps" in trained
    scored = cli("eval", "--random", *options)[1]
    assert "0.961" in scored and "2 cut short at 2 steps" in scored
    assert list(map(format_score, (1234.56, -0.00123, 3e-7))) == ["1,234.6", "-0.00123", "3.00e-07"]
