"""The benchmarks of environments and training, on a clock that gives every call half a second."""

import pytest

from rainbowx import load_config
from rainbowx.benchmarks import env, timing, train, update


@pytest.fixture(autouse=True)
def short_benchmarks(monkeypatch):
    def half_a_second(call, seconds):
        call()
        return 0.5

    for module in (timing, train):
        monkeypatch.setattr(module, "mean_seconds", half_a_second)
    for module in (train, update):
        monkeypatch.setattr(module, "CASES", (("der", "pong"),))
    monkeypatch.setattr(train, "WARMUP_STEPS", 64)
    monkeypatch.setattr(env, "ENVIRONMENTS", 2)


def test_environments_count_a_step_of_each_copy():
    rows = env.run()
    assert [row.value for row in rows if row.unit == "steps/s"] == [4] * 4
    assert [row.case.split(", ")[1] for row in rows if row.unit == "s"] == ["start", "restore"]


def test_updates_and_acting_are_in_milliseconds():
    rows = [(row.work, row.value, row.unit) for row in update.run()]
    assert rows == [("update", 500, "ms"), ("act", 500, "ms")]


def test_training_counts_a_step_of_each_copy():
    assert {row.case: row.value for row in train.run()} == {
        "der on pong": 2 * load_config("der").env.count,
        "gym-vector on CartPole-v1": 2 * load_config("gym-vector").env.count,
    }


def test_the_timed_loop_is_learning_and_at_the_end_of_its_exploration():
    config = load_config("dqn", "smoke", overrides={"env.id": "CartPole-v1"})
    with train.learning_loop(config) as loop:
        assert loop.learner.updates > 0
        assert loop.epsilon == config.exploration.epsilon.end < 1
