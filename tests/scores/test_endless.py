"""Environments without a time limit."""

import json

import pytest

from rainbowx.envs.settings import GymSettings
from rainbowx.evaluate.episodes import Protocol, play_episodes
from rainbowx.evaluate.playing import Horizon
from rainbowx.train import evaluations, progress
from rainbowx.train.console import Console
from tests.train.runs import CARTPOLE, configure, rows, train

STEADY = "tests.scores.envs:Steady"


def play(lengths, episodes=8):
    protocol = Protocol(GymSettings(STEADY, {"lengths": lengths}), 1, False, None, Horizon(10, 100))
    return play_episodes(None, protocol, episodes, 0)


def test_long_episodes_are_played_whole():
    scores = play([5, 30, 90])
    assert set(scores.returns) == set(scores.lengths) == {5, 30, 90}
    assert (scores.truncated_at, scores.endless_steps) == ([], 0)


def test_endless_episodes_are_all_scored_at_the_horizon_after_one_look_ahead():
    scores = play([0], episodes=40)
    assert scores.returns == scores.lengths == scores.truncated_at == [10] * 40
    assert scores.endless_steps == 39 * 10 + 100


def test_cliff_walking_spends_little_on_evaluation(tmp_path):
    settings = {
        "env": {"id": "CliffWalking-v1", "count": 16},
        "steps": 8_000,
        "learning.steps_per_update": 4_000,
        "log.period": 4_000,
        "evaluation": {"period": 1_000, "episodes": 20, "max_steps": None, "states": 0},
    }
    train(configure(**settings), tmp_path)
    scored = rows(tmp_path, "eval")
    assert [row["step"] for row in scored] == [1_008, 8_000]
    assert all(row["truncated_at"] == [200] * 20 for row in scored)


def test_a_policy_that_lasts_for_ever_outscores_every_earlier_one(monkeypatch):
    monkeypatch.setattr(evaluations, "MIN_LOOKAHEAD_STEPS", 400)
    state, means = evaluations.EvaluationState(), []
    for length in (300, 0):
        env = {"id": STEADY, "kwargs": {"lengths": [length]}}
        config = configure(env=env, evaluation={"max_steps": None, "states": 0})
        scores, row = evaluations.Evaluator(config, None, 0).evaluate(0, state, lambda *_: None)
        state.count(scores)
        means.append(row["mean"])
    assert means == [300, 600]


def test_an_evaluation_shows_its_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_PERIOD_SECONDS", 0)
    train(configure(env={"id": STEADY}), tmp_path, Console([]))
    assert "evaluating: 0 of 2 episodes, 4 steps" in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "expected"), [(None, 500), (9, 9), (900, 500)])
def test_the_protocol_gives_the_limit_that_applies(limit, expected):
    protocol = Protocol.of(configure(**CARTPOLE, evaluation={"max_steps": limit}))
    assert protocol.describe()["max_steps"] == expected
    assert protocol.horizon is None


def test_a_report_pools_time_limits_keeps_digits_and_counts_the_cuts(cli, tmp_path):
    for name in ("CartPole-v1", "MountainCar-v0"):
        train(configure(env={"id": name}, evaluation={"max_steps": None}), tmp_path / name)
    metrics = tmp_path / "CartPole-v1" / "metrics.jsonl"
    *earlier, last = metrics.read_text().splitlines()
    metrics.write_text("\n".join([*earlier, json.dumps(json.loads(last) | {"mean": 0.617})]))
    code, out, _ = cli("report", tmp_path)
    assert code == 0 and "0.617 (1)" in out
    assert "of the episodes of MountainCar-v0, 2 cut short at 200 steps" in out
