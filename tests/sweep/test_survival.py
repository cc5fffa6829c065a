"""Sweeps that are stopped or killed, or lose a worker, end as an undisturbed one does."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rainbowx.report.comparison import find_runs
from rainbowx.store.metrics import read_metrics
from rainbowx.store.models import read_model

ROOT = Path(__file__).parents[2]
LOOPBACK = ("tests.train.loopback",)


class Braked(CartPoleEnv):
    """Crawls while the file that BRAKE names exists, so that a test can act in mid-run."""

    def step(self, action):
        if Path(os.environ.get("BRAKE", "")).is_file():
            time.sleep(0.06)
        return super().step(action)


def sweep(out, *options):
    env = ("--env", f"{__name__}:Braked", "--seeds", 0, 1, "--preset", "smoke", "--steps", 1000)
    return ("rainbowx", "sweep", *env, "--set", "log.period=16", "--out", out, *options)


def outcome(out):
    def timeless(row):
        return {k: v for k, v in row.items() if k not in ("seconds", "steps_per_second")}

    return {
        run.path.name: (
            {name: array.tobytes() for name, array in read_model(run.model).weights.items()},
            [timeless(row) for row in read_metrics(run.metrics)],
        )
        for run in find_runs([out])
    }


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def rows(out):
    return [len(read_metrics(path)) for path in sorted(out.glob("*/metrics.jsonl"))]


def wait_for_training(out):
    """Until both runs have written more rows than any had."""
    before = max(rows(out), default=0)
    wait_until(lambda: sum(count > before for count in rows(out)) == 2)


def descendants(*processes):
    return [child for process in processes for child in psutil.Process(process.pid).children(True)]


def have_ended(processes):
    try:
        return all(not each.is_running() or each.status() == "zombie" for each in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    command = [sys.executable, "-m", *map(str, sweep(out, "--jobs", 1))]
    subprocess.run(command, check=True, cwd=ROOT)
    return outcome(out)


@pytest.fixture
def brake(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAKE", str(tmp_path / "brake"))
    (tmp_path / "brake").touch()
    return tmp_path / "brake"


@pytest.fixture
def start(brake):
    started = []

    def launch(*args):
        started.append(subprocess.Popen([sys.executable, "-m", *map(str, args)], cwd=ROOT))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def stop_in_mid_run(process, trainers_parents, out, number):
    wait_for_training(out)
    children = descendants(*trainers_parents)
    assert children
    process.send_signal(number)
    assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
    if number == signal.SIGKILL:
        wait_until(lambda: have_ended(children))
    for run in find_runs([out]):
        record = run.read_record()
        assert not record["finished"] and record["step"] >= read_metrics(run.metrics)[-1]["step"]
    wait_until(lambda: have_ended(children))


def test_a_stopped_or_killed_sweep_saves_leaves_no_orphan_and_continues(
    tmp_path, undisturbed, start, brake
):
    out = tmp_path / "out"
    for number in (signal.SIGINT, signal.SIGKILL):
        process = start(*sweep(out, "--jobs", 2))
        stop_in_mid_run(process, [process], out, number)
    brake.unlink()
    assert start(*sweep(out)).wait(120) == 0
    assert outcome(out) == undisturbed


def test_a_cluster_survives_a_stop_and_the_loss_of_a_worker(tmp_path, undisturbed, start, brake):
    out, contact = tmp_path / "out", tmp_path / "scheduler.json"
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler = ("distributed.cli.dask_scheduler", "--port", 0, "--scheduler-file", contact)
    start(*LOOPBACK, *scheduler, *local)
    wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    worker = ("distributed.cli.dask_worker", address, "--nthreads", 1, "--no-nanny")
    scratch = ("--local-directory", tmp_path)
    workers = [start(*LOOPBACK, *worker, *local, *scratch) for _ in range(2)]
    command = (*LOOPBACK, *sweep(out, "--scheduler", address))
    stop_in_mid_run(start(*command), workers, out, signal.SIGTERM)

    process = start(*command)
    wait_for_training(out)
    orphans = descendants(workers[0])
    assert orphans
    workers[0].kill()
    wait_until(lambda: have_ended(orphans))
    assert not any(run.read_record()["finished"] for run in find_runs([out]))
    brake.unlink()
    assert process.wait(120) == 0
    assert outcome(out) == undisturbed
