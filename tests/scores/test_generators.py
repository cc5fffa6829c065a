"""Users' code may draw on, or seed, the global generators."""

import random

import numpy as np
import pytest

from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import GymSettings
from rainbowx.system.generators import (
    Generators,
    forked_generators,
    generators_state,
    restore_generators,
    seed_generators,
)
from tests.envs.playing import trace
from tests.train.runs import configure, rows, same_weights, train, train_until

GAMBLER = "tests.scores.envs:Gambler"


def draw():
    return np.random.rand(), random.random(), random.gauss()


def test_a_state_carries_on_where_it_stopped_and_leaves_the_global_one_alone():
    seed_generators(1)
    expected = [draw() for _ in range(700)]
    seed_generators(1)
    own = Generators.seeded(1)
    for numbers in expected:
        with own:
            assert draw() == numbers
        assert draw() == numbers


def test_a_fork_and_a_saved_state_keep_the_normal_numbers_in_reserve():
    seed_generators(1)
    np.random.normal(), random.gauss()
    state = generators_state()
    with forked_generators(2):
        draw()
    expected = np.random.normal(), random.gauss(), draw()
    restore_generators(**state)
    assert (np.random.normal(), random.gauss(), draw()) == expected
    state["numpy"][-2] = 10**6
    with pytest.raises(ValueError, match="not valid"):
        restore_generators(**state)


def test_copies_differ_and_neither_workers_nor_rendering_nor_the_caller_change_them():
    with (
        EnvPool(GymSettings(GAMBLER), 3, 0, render=True) as here,
        EnvPool(GymSettings(GAMBLER), 3, 0, workers=2) as elsewhere,
    ):
        assert len(np.unique(here.obs)) == 3
        for seed in range(20):
            seed_generators(seed)
            expected = draw()
            seed_generators(seed)
            here.render()
            assert trace(here, 1, seed) == trace(elsewhere, 1, seed)
            assert draw() == expected


@pytest.mark.parametrize("seeds", [False, True])
def test_a_run_repeats_whatever_its_evaluations_and_stops(seeds, tmp_path, caplog):
    settings = {
        "env": {"id": GAMBLER, "kwargs": {"seeds": seeds}},
        "augmentation": ["tests.scores.envs:jitter"],
    }
    train(configure(**settings), tmp_path / "plain")
    busy = configure(**settings, evaluation={"period": 50})
    for step in (70, 170):
        seed_generators(step)
        train_until(step, busy, tmp_path / "busy")
    seed_generators(0)
    train(busy, tmp_path / "busy")
    assert same_weights(tmp_path / "plain", tmp_path / "busy") and not caplog.text
    assert rows(tmp_path / "plain", "episode") == rows(tmp_path / "busy", "episode")
    first, last = (rows(tmp_path / name, "eval")[-1] for name in ("plain", "busy"))
    assert first == last


def test_a_run_repeats_if_its_environment_draws_on_torch(tmp_path):
    for name, period in (("plain", None), ("busy", 50)):
        env = {"id": "tests.scores.envs:TorchGambler"}
        train(configure(env=env, evaluation={"period": period}), tmp_path / name)
    assert same_weights(tmp_path / "plain", tmp_path / "busy")
