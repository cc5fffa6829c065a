from itertools import islice

import numpy as np

from rainbowx.benchmarks import replay, tree


def test_every_kind_of_work_is_measured(monkeypatch):
    for module in (replay, tree):
        monkeypatch.setattr(module, "BATCH_SIZES", (32,))
    monkeypatch.setattr(tree, "CAPACITIES", (1000,))
    rows = [*tree.run(), *replay.run("pong", steps=64, capacity=640)]
    works = {"find and set", "sample and update", "add", "save", "load", "memory"}
    assert {row.work for row in rows} == works
    assert all(row.value > 0 for row in rows)


def test_recorded_steps_end_in_the_final_observation():
    steps = list(islice(replay.play("pong", 1, max_frames=40, noop_max=0), 11))
    assert [step.truncated[0] for step in steps] == [False] * 9 + [True, False]
    assert all(np.array_equal(step.obs[:, 1:], step.next_obs[:, :-1]) for step in steps)
