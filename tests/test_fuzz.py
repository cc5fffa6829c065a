"""A few cases of each fuzzer. CONTRIBUTING.md says how to run them for longer."""

import shutil
from collections import Counter

import numpy as np
import pytest

from rainbowx.store.checkpoint import STATE_FILE, saved_checkpoints
from rainbowx.store.files import read_arrays, write_arrays
from tests.fuzz import TARGETS, attempt, repair_environments_checksum


@pytest.mark.parametrize(("name", "cases"), [("settings", 150), ("checkpoints", 25)])
def test_each_input_works_or_is_refused(name, cases, tmp_path):
    target = TARGETS[name](tmp_path)
    outcomes = Counter(attempt(target, number) for number in range(cases))
    assert outcomes["worked"] and outcomes["refused"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("envs/0.made_with", None),
        ("envs/0.stream", np.zeros(0, np.int64)),
        ("envs/0.actions", np.array([2], np.int32)),
        ("envs/0.counts", np.array([2**40, 0, 0])),
        ("learner/returns.unit", np.zeros((), np.float32)),
    ],
)
def test_an_impossible_array_in_a_checkpoint_is_refused(name, value, cli, cartpole_run, tmp_path):
    run = shutil.copytree(cartpole_run, tmp_path / "run")
    path = saved_checkpoints(run / "checkpoint")[0] / STATE_FILE
    arrays, details = read_arrays(path, "checkpoint")
    del arrays[name]
    arrays |= {} if value is None else {name: value}
    repair_environments_checksum(arrays)
    write_arrays(path, "checkpoint", arrays, details)
    code, _, errors = cli("train", "--resume", run, "--steps", 300)
    assert code == 2 and errors.count("\n") == 1
