import os

import pytest
import torch

import rainbowx as rx
from rainbowx.errors import RunError
from rainbowx.system import machine
from rainbowx.train import resources
from tests.train.runs import PONG, configure, same_weights, train


@pytest.fixture
def container(tmp_path, monkeypatch):
    """64 cores, and control groups made of the files given."""

    def build(membership, files):
        for name, text in {"self": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return build


@pytest.mark.parametrize(
    ("membership", "files", "budget"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "200000 100000"}, 2),
        ("0::/pod/app\n", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        ("1:cpu:/x\n", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_cpu_budget_obeys_a_quota(membership, files, budget, container):
    container(membership, files)
    assert machine.cpu_budget() == budget


def test_the_cpu_budget_obeys_the_affinity_mask(container, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert machine.cpu_budget() == 1


def test_free_memory_obeys_a_containers_limit(container):
    container("0::/\n", {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000\nshmem 500\n"})
    assert machine.free_memory_bytes() == 3500


@pytest.mark.parametrize("recorded_threads", [None, 1])
@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("budget", [1, 2, 3, 8, 64])
@pytest.mark.parametrize("preset", ["fast", "rainbow", "der"])
def test_busy_cores_fit_the_budget(preset, budget, on_gpu, recorded_threads, monkeypatch):
    monkeypatch.setattr(resources, "cpu_budget", lambda: budget)
    cpu = resources.split_cpu(rx.load_config(preset, overrides=PONG), on_gpu, recorded_threads)
    busy = max(cpu.threads, cpu.workers) if cpu.take_turns else cpu.threads + cpu.workers
    assert cpu.threads >= 1 and busy <= budget
    if budget <= 8 and not on_gpu and not recorded_threads:
        assert busy == budget


@pytest.mark.parametrize(("count", "workers"), [(8, 8), (16, 8), (64, 13), (128, 15)])
def test_no_worker_is_started_that_would_not_shorten_a_step(count, workers, monkeypatch):
    monkeypatch.setattr(resources, "cpu_budget", lambda: 16)
    config = rx.load_config(overrides={**PONG, "env.count": count})
    assert resources.split_cpu(config, on_gpu=True).workers == workers


def stepping_workers(trainer):
    """The workers that have been sent a step and may still be taking it."""
    try:
        trainer.loop.envs.render()
    except RunError:
        return trainer.cpu.workers
    return 0


@pytest.mark.parametrize(("batch_size", "threads", "workers"), [(4, 1, 1), (64, 2, 2)])
def test_each_update_on_two_cores_finds_just_two_busy(
    batch_size, threads, workers, tmp_path, monkeypatch
):
    monkeypatch.setattr(resources, "cpu_budget", lambda: 2)
    settings = {**PONG, "steps": 160, "learning.batch_size": batch_size}
    busy = []
    with rx.Trainer(configure(**settings, threads=None), tmp_path / "chosen") as trainer:
        assert (trainer.cpu.threads, trainer.cpu.workers) == (threads, workers)
        update = trainer.loop.learner.update

        def counting(*arguments):
            busy.append(torch.get_num_threads() + stepping_workers(trainer))
            return update(*arguments)

        trainer.loop.learner.update = counting
        trainer.run()
    assert busy == [2] * 4
    train(configure(**settings, threads=threads), tmp_path / "no workers")
    assert same_weights(tmp_path / "chosen", tmp_path / "no workers")
