import json
import math
from collections import Counter
from importlib.metadata import version
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import rainbowx as rx
from rainbowx.errors import InputError
from rainbowx.evaluate.playing import Scores
from rainbowx.store.models import read_model
from tests.train.runs import CARTPOLE, CORRIDOR, PONG, configure, rows, same_weights, train


def test_a_run_folder_holds_what_the_docs_say(pong_run):
    names = {path.name for path in pong_run.iterdir()}
    assert {"config.yaml", "metrics.jsonl", "model.safetensors", "best.safetensors"} <= names
    assert [read_model(path).step for path in sorted((pong_run / "snapshots").iterdir())] == [
        128,
        256,
    ]
    table = pd.read_json(pong_run / "metrics.jsonl", lines=True)
    last = table[table.kind == "train"].iloc[-1]
    for name in (
        "loss",
        "grad_norm",
        "q",
        "epsilon",
        "beta",
        "learning_rate",
        "sigma",
        "edge_mass",
    ):
        assert math.isfinite(last[name])
    assert (last.step, last.updates) == (256, 16) and last.steps_per_second > 0
    assert table.iloc[-1].kind == "eval" and table.iloc[-1].protocol["noop_max"] == 30
    (launch,) = json.loads((pong_run / "run.json").read_text())["launches"]
    assert launch["threads"] == 1 and launch["versions"]["torch"] == version("torch")


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({}, True),
        ({"env.workers": 1}, True),
        ({"env.workers": 2}, True),
        ({"evaluation": {"period": 50, "max_share": None, "noise": True, "max_steps": 9}}, True),
        ({"seed": 1}, False),
    ],
)
def test_the_seed_alone_decides_the_weights(change, same, pong_run, tmp_path):
    train(configure(**PONG, **change), tmp_path)
    assert same_weights(pong_run, tmp_path) == same


def test_two_threads_repeat_too(tmp_path):
    for name in "ab":
        with rx.Trainer(configure(**PONG, threads=2), tmp_path / name) as trainer:
            assert torch.get_num_threads() == 2
            trainer.run()
    assert same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("count", [1, 4, 16])
@pytest.mark.parametrize(("ratio", "updates"), [(8, 4), (0.5, 64), (3, 10)])
def test_the_replay_ratio_does_not_move_with_the_environments(ratio, updates, count, lag, tmp_path):
    learning = {"steps_per_update": ratio, "lag": lag}
    config = configure(**CARTPOLE, steps=160, learning=learning, **{"env.count": count})
    assert train(config, tmp_path).loop.learner.updates == updates


def test_one_update_an_episode_to_a_budget_in_updates(tmp_path):
    learning = {"steps_per_update": "episode", "warmup_steps": 0, "lag": 0}
    config = configure(
        **CARTPOLE,
        steps=None,
        updates=7,
        learning=learning,
        **{"env.count": 1},
        **{"replay.beta": 1},
    )
    assert train(config, tmp_path).loop.learner.updates == len(rows(tmp_path, "episode")) == 7


def test_train_rows_keep_their_period_and_end_the_run(tmp_path):
    train(configure(**CARTPOLE, steps=500, **{"env.count": 7, "log.period": 100}), tmp_path / "a")
    steps = [0, *(row["step"] for row in rows(tmp_path / "a", "train"))]
    assert steps[-1] == 504 and all(0 < b - a <= 100 for a, b in pairwise(steps))
    every = {"log": {"period": 1, "unit": "updates"}, "learning.steps_per_update": 1}
    train(configure(**CARTPOLE, **every), tmp_path / "b")
    assert [row["updates"] for row in rows(tmp_path / "b", "train")] == list(range(1, 129))


def test_schedules_follow_their_clocks(tmp_path):
    settings = {
        "exploration.epsilon": {"start": 1, "end": 0, "span": 256},
        "replay.beta": {"start": 0.5, "end": 1},
        "optimizer.learning_rate": {
            "kind": "geometric",
            "start": 1e-2,
            "end": 2e-4,
            "factor": 0.1,
            "span": 8,
            "unit": "updates",
        },
    }
    train(configure(**CARTPOLE, **settings), tmp_path)
    logged = [(r["epsilon"], r["beta"], r["learning_rate"]) for r in rows(tmp_path, "train")]
    expected = [(1, 0.5, 1e-2), (1, 0.5, 1e-2), (0.75, 0.75, 1e-3), (0.5, 1, 2e-4)]
    np.testing.assert_allclose(logged, expected)


@pytest.mark.parametrize(
    ("target", "moves"),
    [
        ({"kind": "copy", "period": 48, "unit": "steps"}, [(144, 1), (192, 1), (240, 1)]),
        ({"kind": "copy", "period": 1, "unit": "updates"}, [(s, 1) for s in range(136, 257, 8)]),
        (
            {"kind": "polyak", "rate": 0.25, "period": 8, "unit": "updates"},
            [(192, 0.25), (256, 0.25)],
        ),
    ],
)
def test_the_target_moves_on_time(target, moves, tmp_path):
    seen = []
    with rx.Trainer(configure("dqn", **CARTPOLE, target=target), tmp_path) as trainer:
        trainer.loop.learner.update_target = lambda rate: seen.append((trainer.step, rate))
        trainer.run()
    assert seen == moves


@pytest.mark.parametrize(("lag", "held"), [(0, 136), (1, 134)])
def test_without_lag_an_update_sees_the_step_that_earned_it(lag, held, tmp_path):
    sizes = []
    with rx.Trainer(configure(**CARTPOLE, **{"learning.lag": lag}), tmp_path) as trainer:
        learner, update = trainer.loop.learner, trainer.loop.learner.update
        learner.update = lambda *args: sizes.append(len(learner.replay)) or update(*args)
        trainer.run()
    assert sizes[0] == held


def test_callbacks_hear_every_event_and_can_stop_the_run(tmp_path):
    heard = Counter()

    class Listener(rx.Callback):
        def __getattribute__(self, name):
            heard[name] += 1
            return super().__getattribute__(name)

        def on_step(self, trainer):
            if trainer.step == 200:
                trainer.stop()

    train(configure(**CARTPOLE), tmp_path, Listener())
    kinds = Counter(row["kind"] for row in rows(tmp_path))
    assert heard == {
        "on_start": 1,
        "on_step": 100,
        "on_episode": kinds["episode"],
        "on_train": kinds["train"],
        "on_evaluation": 1,
        "on_checkpoint": 2,
        "on_end": 1,
    }
    assert train(configure(**CARTPOLE), tmp_path).step == 256


def test_the_best_model_is_that_of_the_last_best_evaluation(tmp_path, monkeypatch):
    scores = (Scores([mean], [1]) for mean in (-5, -1, -3, -1, -2, -4, -9, -7))
    monkeypatch.setattr("rainbowx.train.evaluations.play_episodes", lambda *_, **__: next(scores))
    train(configure(**CARTPOLE, evaluation={"period": 32, "max_share": None}), tmp_path)
    assert [row["step"] for row in rows(tmp_path, "eval")] == list(range(32, 257, 32))
    assert read_model(tmp_path / "best.safetensors").step == 128


def test_periodic_evaluation_keeps_to_its_fraction_of_the_steps(tmp_path):
    evaluation = {"period": 32, "max_share": 0.1, "max_steps": 5}
    train(configure(**CARTPOLE, evaluation=evaluation), tmp_path)
    assert [row["step"] for row in rows(tmp_path, "eval")] == [32, 128, 224, 256]


def test_evaluation_has_its_own_arguments_and_raw_scores(tmp_path):
    env = {"kwargs": {"length": 1, "reward": 3}, "eval_kwargs": {"reward": 7}, "reward_clip": 1}
    train(configure(**CORRIDOR, env=env, **{"evaluation.epsilon": 1}), tmp_path)
    assert max(row["return"] for row in rows(tmp_path, "episode")) == 3
    assert rows(tmp_path, "eval")[0]["returns"] == [7, 7]


def test_the_saved_policy_is_the_trained_one_with_its_centre(tmp_path):
    loop = train(configure(**PONG), tmp_path).loop
    obs = loop.replay.sample(16).obs
    policy = rx.load_policy(tmp_path)
    np.testing.assert_array_equal(policy.values(obs), loop.policy.values(obs))
    assert np.median(np.abs(policy.network.input.center.numpy() - obs)) == 0


def test_vectors_are_centred_and_ranged_by_the_warmup(tmp_path):
    loop = train(configure(**CARTPOLE, **{"learning.warmup_steps": 248}), tmp_path).loop
    seen = rx.load_policy(tmp_path).network.input(torch.from_numpy(loop.replay.sample(2048).obs))
    np.testing.assert_allclose(seen.mean(0), 0, atol=0.1)
    np.testing.assert_allclose(seen.amax(0) - seen.amin(0), 2, atol=0.3)


def test_a_new_run_starts_from_saved_weights_and_replay(cartpole_run, tmp_path):
    frozen = {"initial.model": cartpole_run, "optimizer.learning_rate": 0, "seed": 5}
    assert train(configure(**CARTPOLE, **frozen), tmp_path / "a").loop.learner.updates == 16
    assert same_weights(cartpole_run, tmp_path / "a")
    loop = train(configure(**CARTPOLE, **{"initial.replay": cartpole_run}), tmp_path / "b").loop
    assert (len(loop.replay), loop.learner.updates) == (512, 32)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"initial.model": "RUN", "network.hidden": 7}, "does not fit"),
        ({"initial.replay": "RUN", "replay.n_step": 9}, "n_step: .* there, 9 here"),
        ({"initial.model": "nowhere"}, "no model at nowhere"),
        ({"network.encoder": "tests.user_code:encodr"}, "Did you mean 'encoder'"),
        ({"network.encoder": {"kind": "tests.user_code:encoder", "wdith": 3}}, "wdith"),
        ({"device": "cuda:63"}, "no device 'cuda:63'"),
    ],
)
def test_a_run_that_cannot_be_built_leaves_no_folder(settings, cause, cartpole_run, tmp_path):
    settings = {key: cartpole_run if value == "RUN" else value for key, value in settings.items()}
    with pytest.raises(InputError, match=cause):
        train(configure(**CARTPOLE, **settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_users_own_parts_plug_in_by_import_path(tmp_path):
    settings = {
        "network.encoder": {"kind": "tests.user_code:encoder", "width": 5},
        "returns": "tests.user_code:AbsoluteError",
        "bootstrap": "tests.user_code:Pessimist",
        "ensemble.tasks": [[{"kind": "tests.user_code:Shrink", "weight": 0.5}]],
    }
    train(configure(**CORRIDOR, **settings), tmp_path)
    assert rows(tmp_path, "train")[-1]["loss_Shrink_0"] > 0
    with pytest.raises(InputError, match="trust_code"):
        rx.load_policy(tmp_path)
    assert rx.load_policy(tmp_path, trust_code=True).network.encoded_shape == (5,)


@pytest.mark.parametrize(
    "settings",
    [
        {"env.id": "FrozenLake-v1"},
        {"env.id": "Blackjack-v1"},
        {**CORRIDOR, "env.kwargs.pixels": [7, 9]},
        {**CORRIDOR, "env.kwargs.pixels": [200, 300]},
        {**CORRIDOR, "env": {"kwargs": {"pixels": [64, 48]}, "grey": True, "history": 1}},
        {**CORRIDOR, "env.kwargs.pixels": [64, 48], "augmentation": ["shift", "intensity"]},
    ],
)
def test_the_defaults_suit_any_observation(settings, tmp_path):
    train(configure(**settings), tmp_path)
    assert math.isfinite(rows(tmp_path, "train")[-1]["loss"])


def test_the_defaults_learn_a_small_task(tmp_path):
    settings = {"steps": 3_000, "learning.batch_size": 32, "target.period": 20}
    train(configure(**CORRIDOR, **settings), tmp_path)
    assert rows(tmp_path, "eval")[-1]["lengths"] == [5, 5]
