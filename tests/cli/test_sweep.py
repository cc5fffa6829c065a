import json
import shutil
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest

from rainbowx import load_config
from rainbowx.store.folder import RunFolder
from rainbowx.sweep import attempt, capacity, pools
from rainbowx.sweep.plan import plan_sweep
from tests.train.finished import write_run

SMOKE = ("sweep", "--env", "CartPole-v1", "--preset", "smoke")


@pytest.fixture(autouse=True)
def gpu_locks_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", folder := str(tmp_path_factory.mktemp("locks")))
    monkeypatch.setattr("tempfile.tempdir", folder)


def names(cli, tmp_path, *options):
    code, out, err = cli("sweep", *options, "--out", tmp_path / "out", "--dry-run")
    assert code == 0, err
    return out.splitlines()


def test_names_are_readable_and_safe(cli, tmp_path):
    options = ("--games", "Pong", "--seeds", 3, "--vary", "preset=der,dqn", "replay.n_step=1")
    assert names(cli, tmp_path, *options) == [
        "pong-der-replay.n_step=1-seed3",
        "pong-dqn-replay.n_step=1-seed3",
    ]
    odd = names(cli, tmp_path, *SMOKE[1:], "--vary", "initial.model=../a b,../a/b")
    assert len(set(odd)) == 2 and not any(set(name) & set("/ ") for name in odd)
    layers = "network.encoder.layers=[8,8],[16]"
    assert len(names(cli, tmp_path, *SMOKE[1:], "--vary", layers)) == 2
    assert len(names(cli, tmp_path, "--games", "atari5", "qbert", "--seeds", 0, 1)) == 10


def test_shared_overlays_lie_over_a_varied_agent(tmp_path):
    (job,) = plan_sweep(tmp_path, [("env.game", "pong")], [], {"preset": ["der"]}, ["smoke"], [])
    assert job.config == load_config("der", "smoke", overrides={"env.game": "pong", "threads": 1})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--games", "pnog"], "pong"),
        (["--vary", "replay.n_step=3,0"], "With replay.n_step=0"),
        (["--vary", "preset=der,nope"], "no preset"),
        (["--vary", "learning.gamma=0.9,9e-1"], "the same run"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "steps"], "key=a,b"),
        (["--vary", "steps=300,400", "--steps", 500], "also given"),
        (["--ablate", "bootstrap"], "key=value"),
        (["--ablate", "replay.alpha=0"], "the same run"),
        (["--ablate", "steps=300", "--vary", "steps=400,500"], "both varied and ablated"),
        (["--device", "cuda:63"], "no device"),
        (["--jobs", 0], "at least 1"),
    ],
)
def test_bad_input_starts_nothing(cli, tmp_path, options, cause):
    code, _, err = cli(*SMOKE, *options, "--out", tmp_path / "out")
    assert code == 2 and cause in err
    assert not (tmp_path / "out").exists()


def test_a_small_disk_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**9))
    code, _, err = cli("sweep", "--games", "atari5", "--jobs", 1, "--out", tmp_path / "out")
    assert code == 2 and "room for 1.0 GB" in err and "--drop-replay" in err


@pytest.mark.parametrize(
    ("cores", "memory_gb", "gpus", "expected"),
    [(8, 999, 0, 8), (8, 5, 0, 3), (64, 999, 2, 8), (1, 0, 0, 1)],
)
def test_runs_are_packed(tmp_path, monkeypatch, cores, memory_gb, gpus, expected):
    monkeypatch.setattr(capacity, "cpu_budget", lambda: cores)
    monkeypatch.setattr(capacity, "free_memory_bytes", lambda: memory_gb * 10**9)
    monkeypatch.setattr(capacity, "gpu_count", lambda: gpus)
    monkeypatch.setattr(capacity, "free_gpu_bytes", lambda: [80 << 30] * gpus)
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], range(20), {}, ["der"], [])
    assert capacity.runs_that_fit(jobs) == expected


@pytest.mark.parametrize(("preset", "expected"), [("fast", 4), ("btr", 1)])
def test_a_gpu_takes_the_runs_that_fit_its_free_memory(tmp_path, monkeypatch, preset, expected):
    monkeypatch.setattr(capacity, "cpu_budget", lambda: 64)
    monkeypatch.setattr(capacity, "free_memory_bytes", lambda: 10**12)
    monkeypatch.setattr(capacity, "gpu_count", lambda: 1)
    monkeypatch.setattr(capacity, "free_gpu_bytes", lambda: [8 << 30])
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], range(20), {}, [preset], [])
    assert capacity.runs_that_fit(jobs) == expected


def test_runs_go_to_the_least_busy_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "gpu_count", lambda: 2)
    (job,) = plan_sweep(tmp_path, [("env.game", "pong")], [], {}, [], [])
    with attempt._placed(job, 2) as first:
        for _ in range(2):
            with attempt._placed(job, 2) as second:
                assert (first[1], second[1]) == ("cuda:0", "cuda:1")


def test_runs_of_separate_worker_processes_are_spread_over_the_gpus():
    code = "from rainbowx.sweep.attempt import _least_busy as b\nwith b(range(2)) as g: print(g)"
    with attempt._least_busy(range(2)) as first:
        assert (first, int(subprocess.check_output([sys.executable, "-c", code]))) == (0, 1)


def test_a_folder_that_stays_locked_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(attempt, "LOCK_WAIT_SECONDS", 0)
    (job,) = plan_sweep(tmp_path, [("env.game", "pong")], [], {}, [], [])
    with RunFolder(job.folder.path).locked():
        failure = attempt.attempt(job, tmp_path, 1, lambda: False)
    assert "in use" in failure.reason and not failure.bad_input


def test_a_worker_that_lacks_the_working_folder_starts_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.get_worker", lambda: SimpleNamespace(address="there"))
    (job,) = plan_sweep(tmp_path, [("env.game", "pong")], [], {}, [], [])
    failure = pools._attempt_on_worker(job, tmp_path / "project", "key")
    assert f"cannot see {tmp_path / 'project'}" in failure.reason and not job.folder.path.exists()


def test_failures_are_listed_and_bad_input_is_not_retried(cli, tmp_path):
    options = ("--env", "tests.envs.toys:Counter", "--preset", "smoke", "--retries", 1)
    breaks = ("--set", "env.kwargs.trouble=exit", "--out", tmp_path / "a")
    code, out, err = cli("sweep", *options, *breaks)
    assert code == 1 and out.count("tried again") == 1 and "1 of 1 runs failed" in err
    missing = ("--set", f"initial.model={tmp_path}/none", "--out", tmp_path / "b")
    code, out, err = cli("sweep", *options, *missing)
    assert code == 1 and "tried again" not in out and "no model" in err
    assert cli("sweep", *options, "--out", tmp_path / "b", "--dry-run")[0] == 0


def test_finished_runs_are_skipped_even_without_their_replay(cli, tmp_path):
    command = (*SMOKE, "--vary", "preset=dqn,double", "--out", tmp_path, "--drop-replay")
    assert cli(*command)[0] == 0
    run = RunFolder(tmp_path / "CartPole-v1-dqn-seed0")
    written = run.model.stat().st_mtime_ns
    assert not run.checkpoints.exists()
    assert cli(*command)[:2] == (0, f"All 2 runs in {tmp_path} are finished.\n")
    assert "dropped" in cli(*command, "--steps", 512)[2]
    assert "different config" in cli(*command, "--set", "replay.n_step=7")[2]
    assert run.model.stat().st_mtime_ns == written
    assert set(json.loads(cli("report", tmp_path, "--json")[1])["iqm"]) == {"dqn", "double"}


def test_each_ablation_is_made_alone(tmp_path):
    changes = [("bootstrap", "greedy"), ("replay.n_step", "1")]
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], [], {}, ["der"], [], changes)
    assert [(job.label, job.config.bootstrap.kind, job.config.replay.n_step) for job in jobs] == [
        ("baseline", "double", 20),
        ("bootstrap=greedy", "greedy", 20),
        ("replay.n_step=1", "double", 1),
    ]


def test_the_estimate_covers_the_busiest_game():
    config = load_config("rainbow", overrides={"env.game": "up_n_down"})
    assert capacity.Footprint.of(config).memory - capacity.PROCESS_BYTES > 3_624 * 10**6


@pytest.mark.parametrize("finished", [True, False])
def test_a_longer_run_does_not_pass_for_a_shorter_one(cli, tmp_path, finished):
    run = write_run(tmp_path / "pong-seed0", finished=finished)
    before = run.config.read_bytes()
    options = ("--games", "pong", "--preset", "der", "--steps", "20k", "--out", tmp_path)
    code, _, err = cli("sweep", *options)
    assert code == 2 and "past this budget" in err and run.config.read_bytes() == before
