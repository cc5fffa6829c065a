import itertools
import json
import shutil
from statistics import fmean
from zlib import crc32

import numpy as np
import pytest

import rainbowx as rx
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.evaluate import episodes as evaluation
from rainbowx.evaluate.episodes import Protocol, play_episodes
from tests.envs.toys import Counter

made = itertools.count()


class ShortOrLong(Counter):
    """Copies take turns to be one that scores 1 in 10 steps and one that scores 100 in 1,000."""

    def __init__(self):
        super().__init__([0.1] * (1000 if next(made) % 2 else 10))


def evaluate(cli, *args):
    code, out, err = cli("eval", *args, "--json")
    assert code == 0, err
    return json.loads(out)


def test_short_episodes_do_not_crowd_out_long_ones():
    protocol = Protocol(GymSettings(f"{__name__}:ShortOrLong"), 1, False, None)
    assert fmean(play_episodes(None, protocol, 4, seed=0).returns) == pytest.approx(50.5)


def test_a_budget_counts_only_whole_episodes_and_chatter_stays_out_of_the_json(cli):
    toy = ("--random", "--env", "tests.envs.toys:Counter", "--set", "env.kwargs.trouble=print")
    assert evaluate(cli, *toy, "--steps", 1)["lengths"] == [3]
    assert evaluate(cli, *toy, "--steps", 100)["returns"] == [8] * 34


def test_episodes_differ_and_the_protocol_is_recorded(cli, pong_run):
    result = evaluate(
        cli, pong_run, "--episodes", 10, "--set", "env.workers=0", "env.max_frames=200"
    )
    assert len(result["lengths"]) == 10 and len(set(result["lengths"])) > 3
    recorded = {"epsilon": 0.001, "noise": False, "sticky": 0, "noop_max": 30, "max_steps": None}
    recorded |= {"max_frames": 200, "full_action_set": False}
    assert recorded.items() <= result["protocol"].items()


def test_a_smoke_run_is_scored_on_whole_episodes(cli, pong_run):
    result = evaluate(cli, pong_run, "--episodes", 1, "--set", "env.sticky=0.25")
    assert result["lengths"][0] > 700 and result["mean"] < -15
    assert result["human_normalised"] == pytest.approx((result["mean"] + 20.7) / 35.3)
    assert (result["protocol"]["max_steps"], result["protocol"]["sticky"]) == (None, 0.25)


def test_seeds_are_independent_and_repeat(cli, cartpole_run):
    options = (cartpole_run, "--epsilon", 0.5, "--episodes", 5, "--seeds")
    both, one = evaluate(cli, *options, 0, 1), evaluate(cli, *options, 1)
    assert both["returns"][5:] == one["returns"] != both["returns"][:5]
    assert both["mean"] == fmean(both["returns"]) and both["human_normalised"] is None
    assert "seed 1" in cli("eval", *options, 0, 1)[1]


def test_the_latest_the_best_a_file_and_no_model(cli, cartpole_run):
    assert evaluate(cli, cartpole_run)["step"] == 256
    assert evaluate(cli, cartpole_run, "--best")["model"].endswith("best.safetensors")
    assert evaluate(cli, min((cartpole_run / "snapshots").iterdir()))["step"] == 128
    random = evaluate(cli, cartpole_run, "--random")
    assert random["model"] is None and random["protocol"]["epsilon"] == 1


def test_each_member_plays_alone(cli, tmp_path):
    settings = {"env.id": "CartPole-v1", "ensemble.members": 3}
    with rx.Trainer(rx.load_config("smoke", overrides=settings), tmp_path) as trainer:
        trainer.run()
    result = evaluate(cli, tmp_path, "--members", "--episodes", 8)
    assert len(result["members"]) == 3
    assert len({tuple(member["returns"]) for member in result["members"]}) > 1
    assert "member 2" in cli("eval", tmp_path, "--members")[1]


def test_named_code_needs_trust(cli, tmp_path):
    config = rx.load_config("smoke", overrides={"env.id": "tests.envs.toys:Counter"})
    with rx.Trainer(config, tmp_path / "run") as trainer:
        trainer.run()
    model = shutil.copy(tmp_path / "run" / "model.safetensors", tmp_path)
    for path in (tmp_path / "run", model):
        code, _, err = cli("eval", path)
        assert code == 2 and "--trust-code" in err
        assert evaluate(cli, path, "--trust-code")["mean"] == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--episodes", 0], "evaluation.episodes"),
        (["--steps", "1.5"], "whole number"),
        (["--epsilon", 2], "evaluation.epsilon"),
        (["--set", "network.hidden=3"], "not part of the protocol"),
        (["--set", "env.full_action_set=true"], "6 there, 18 here"),
    ],
)
def test_bad_input_is_named(cli, pong_run, options, cause):
    code, out, err = cli("eval", pong_run, *options)
    assert (code, out) == (2, "") and cause in err


def test_a_stuck_episode_needs_the_network_only_once_round_its_loop(pong_run, monkeypatch):
    policy, passes = rx.load_policy(pong_run), []

    def values(obs, **_):
        """Never FIRE, without which Breakout stands still."""
        passes.append(len(obs))
        return np.eye(4)[np.where(obs.sum((1, 2, 3)) % 3, 2, 3)]

    monkeypatch.setattr(policy, "values", values)
    protocol, seen = Protocol(AtariSettings("breakout"), 0, False, 300), []

    def play():
        play_episodes(policy, protocol, 2, 0, watch=lambda pool, _: seen.append(crc32(pool.obs)))

    play()
    assert sum(passes) < 300
    passes.clear()
    monkeypatch.setattr(evaluation, "_cached", lambda values: values)
    play()
    assert sum(passes) == 600 and seen[:300] == seen[300:] and len(set(seen)) > 5
