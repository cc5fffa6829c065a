"""What a release stored opens, whole, and its runs go on. write.py made the files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rainbowx as rx
from tests.released.write import STOP_STEP
from tests.train.runs import rows

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/config.yaml"))
BOARDS = sorted(path.parent for path in Path(__file__).parent.glob("*/boards/*/config.yaml"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def stored(request):
    return request.param


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


@pytest.fixture
def expected(stored):
    return dict(np.load(stored.with_suffix(".npz")))


def assert_same_values(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_there_are_runs():
    assert len(RUNS) >= 5 and len(BOARDS) >= 2


@pytest.mark.parametrize("model", ["", "model.safetensors", "best.safetensors"])
def test_a_model_gives_the_same_values(run, expected, model):
    assert_same_values(rx.load_policy(run / model).values(expected["obs"]), expected["values"])


def test_a_replay_gives_the_same_priorities_and_samples(run, expected):
    replay = rx.Replay.load(max((run / "checkpoint").iterdir()) / "replay.bin")
    np.testing.assert_array_equal(replay.priorities(), expected["priorities"])
    for name, values in vars(replay.sample(4, details=True)).items():
        np.testing.assert_array_equal(values, expected[name])


def test_a_run_resumes_as_the_release_would_have(run, expected, cli, caplog):
    before = rows(run)
    code, out, _ = cli("train", "--resume", run)
    assert code == 0
    assert f"resumed at step {STOP_STEP}" in out
    assert "could not be restored" not in caplog.text
    assert rows(run)[: len(before)] == before
    assert rows(run, "train")[-1]["updates"] == 16
    # The change since the checkpoint depends on the optimiser's moments and on every generator.
    ours = rx.load_policy(run).values(expected["obs"]) - expected["values"]
    theirs = expected["values_after_resuming"] - expected["values"]
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_a_config_is_a_preset_and_a_run_starts_another(run, cli, tmp_path):
    initial = [f"initial.{part}={run}" for part in ("model", "replay")]
    options = ["--preset", run / "config.yaml", "--steps", 16, "--out", tmp_path / "new"]
    assert cli("train", *options, "--set", *initial)[0] == 0
    assert rows(tmp_path / "new", "train")[-1]["updates"] == 2


def test_a_run_is_reported_and_its_snapshots_are_scored(run, cli):
    code, out, _ = cli("report", run, "--at", STOP_STEP)
    assert code == 0, out
    (snapshot,) = (run / "snapshots").iterdir()
    assert cli("eval", snapshot, "--max-steps", 5)[0] == 0


@pytest.fixture(params=BOARDS, ids=lambda run: run.name)
def board(request, tmp_path):
    expected = dict(np.load(request.param.with_suffix(".npz")))
    return shutil.copytree(request.param, tmp_path / "board"), expected


def test_a_run_keeps_its_reading_of_the_observations(board, cli, caplog):
    run, expected = board
    code, out, _ = cli("train", "--resume", run, "--trust-code")
    assert code == 0 and "could not be restored" not in caplog.text
    assert "as a vector of 72" in out or "as an image of 16×16, in stacks of 4" in out
    ours = rx.load_policy(run).values(expected["obs"]) - expected["values"]
    theirs = expected["values_after_resuming"] - expected["values"]
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_a_model_without_spaces_asks_its_environment_or_says_that_it_cannot(board, caplog):
    run, expected = board
    obs, numbers = expected["obs"], expected["values"].argmax(1)
    policy = rx.load_policy(run, trust_code=True)
    assert_same_values(policy.values(obs), expected["values"])
    assert (policy(obs) == numbers - 1).all() and not caplog.text
    assert (rx.load_policy(run)(obs) == numbers).all()
    assert "numbered from 0" in caplog.text and "trust_code=True" in caplog.text
