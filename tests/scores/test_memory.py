"""Environments that keep state between episodes."""

import json

import pytest

from rainbowx.envs.gymnasium import env as gym
from rainbowx.envs.pool import EnvPool, remembers_episodes
from rainbowx.envs.settings import GymSettings
from rainbowx.evaluate.episodes import Protocol, play_episodes
from rainbowx.store.folder import RunFolder
from tests.envs.playing import trace
from tests.train.runs import configure, rows, same_weights, train, train_until

ENVS = "tests.scores.envs"


def curriculum(shown):
    return configure(env={"id": f"{ENVS}:Curriculum", "kwargs": {"shown": shown}})


@pytest.mark.parametrize("by", ["counter", "generator", "closure", "class", "ending"])
def test_ten_episodes_play_ten_cases(by):
    protocol = Protocol(GymSettings(f"{ENVS}:Cases", {"by": by}), 1, False, None)
    assert sorted(play_episodes(None, protocol, 10, 0, workers=2).returns) == list(range(10))


def test_a_run_a_step_budget_and_a_video_all_move_through_the_cases(cli, tmp_path):
    env = {"id": f"{ENVS}:Cases", "kwargs": {"by": "ending"}, "eval_kwargs": {"by": "counter"}}
    run = tmp_path / "run"
    train(configure(env=env, evaluation={"episodes": 10, "states": 0}), run)
    assert rows(run, "eval")[0]["returns"] == list(range(10))
    _, out, _ = cli("eval", run, "--trust-code", "--steps", 10, "--json")
    assert json.loads(out)["returns"] == list(range(10))
    _, out, _ = cli("play", run, "--trust-code", "--episodes", 3, "--video", tmp_path / "a.gif")
    assert all(f"score {case} in 1 steps" in out for case in range(3))


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Taxi", "Blackjack-v1", f"{ENVS}:Gambler", f"{ENVS}:recorded"]
)
def test_an_ordinary_environment_plays_side_by_side_and_restores_only_its_episode(
    name, monkeypatch
):
    settings = GymSettings(name, max_steps=30)
    assert not remembers_episodes(settings, 50)
    monkeypatch.delattr(gym.SingleGymEnv, "_replay_past")
    with EnvPool(settings, 2, 0) as first, EnvPool(settings, 2, 0) as second:
        trace(first, 70)
        assert (second.restore(first.state()), second.lost_attributes) == ([], [])


@pytest.mark.parametrize(
    "config",
    [curriculum(True), curriculum(False), configure(env={"id": f"{ENVS}:normalised"})],
    ids=["shown", "hidden", "wrapper"],
)
def test_state_between_episodes_survives_two_stops(config, tmp_path, caplog):
    train(config, tmp_path / "whole")
    for step in (90, 170):
        train_until(step, config, tmp_path / "pieces")
    train(config, tmp_path / "pieces")
    assert rows(tmp_path / "whole") == rows(tmp_path / "pieces") and not caplog.text
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.parametrize(
    ("limit", "shown", "episodes"),
    [("MAX_PAST_BYTES", False, {}), ("MAX_PAST_SECONDS", True, {"episodes": [0, 1]})],
)
def test_state_that_cannot_be_brought_back_is_named_and_recorded(
    limit, shown, episodes, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(gym, limit, 0)
    train_until(128, curriculum(shown), tmp_path)
    train(curriculum(shown), tmp_path)
    assert "may be lost: Curriculum.teacher." in caplog.text
    first, second = RunFolder(tmp_path).read_record()["launches"]
    assert "lost" not in first
    assert second["lost"] == {"attributes": ["Curriculum.teacher"], **episodes}
