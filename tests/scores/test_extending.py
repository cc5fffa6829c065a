"""A run that is given a larger budget."""

import json
import shutil
from pathlib import Path

import pytest

from tests.train.runs import CARTPOLE, configure, rows, train, train_until

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0" / "ensemble"
SCHEDULES = {
    "replay.beta": {"start": 0.4, "end": 1},
    "optimizer.learning_rate": {"kind": "exponential", "start": 1e-3, "end": 0, "span": None},
    "exploration.epsilon": {"start": 1, "end": 0, "span": None, "after_warmup": False},
    "log.period": 32,
}


def scheduled(steps, **settings):
    return configure(**CARTPOLE, **SCHEDULES, steps=steps, **settings)


def values(run, name):
    return [row[name] for row in rows(run, "train")]


def groups(cli, folder):
    report = json.loads(cli("report", folder, "--json")[1])
    runs = {name: group["games"]["CartPole-v1"]["runs"] for name, group in report["groups"].items()}
    return runs, " ".join(report["notes"])


def test_schedules_wait_for_the_longer_ones_and_a_report_keeps_the_run_apart(cli, tmp_path):
    run = tmp_path / "extended"
    train_until(192, scheduled(256), run)
    train_until(224, scheduled(320), run)
    train_until(256, scheduled(384), run)
    train(scheduled(384), run)
    assert values(run, "beta")[4:] == pytest.approx([0.55, 0.7, 0.7, 0.7, 0.775, 0.85, 0.925, 1])
    for name in ("epsilon", "learning_rate"):
        assert values(run, name) == sorted(values(run, name), reverse=True)
    train(scheduled(384, seed=1), tmp_path / "straight")
    runs, notes = groups(cli, tmp_path)
    assert list(runs.values()) == [1, 1]
    assert "extended_from=256 steps and 320 steps" in next(iter(runs))
    assert "extended began with a budget of 256 steps" in notes and "stepped back" not in notes


def test_a_run_whose_schedules_ignore_the_budget_is_pooled(cli, tmp_path):
    for name, steps, seed in (("extended", 200, 0), ("extended", 256, 0), ("straight", 256, 1)):
        train(configure(**CARTPOLE, steps=steps, seed=seed), tmp_path / name)
    runs, notes = groups(cli, tmp_path)
    assert list(runs.values()) == [2] and "budget" not in notes


def test_a_released_checkpoint_is_extended_without_a_step_back(cli, tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    assert cli("train", "--resume", run, "--steps", 272)[0] == 0
    betas = values(run, "beta")
    assert betas == sorted(betas) and betas[-1] == 1 and betas[23:25] == [0.7, 0.7]


def test_a_report_names_a_run_that_the_release_extended(cli, tmp_path):
    metrics = train(scheduled(256), tmp_path).folder.metrics
    metrics.write_text(metrics.read_text().replace('"beta": 0.55', '"beta": 1.0'))
    assert "its schedules stepped back" in groups(cli, tmp_path)[1]
