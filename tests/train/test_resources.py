import os

import pytest

import rainbowx as rx
from rainbowx.system import machine
from rainbowx.train import resources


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


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("budget", [1, 2, 3, 8, 64])
@pytest.mark.parametrize("preset", ["fast", "rainbow", "der"])
def test_workers_and_torch_share_the_budget(preset, budget, on_gpu, monkeypatch):
    monkeypatch.setattr(resources, "cpu_budget", lambda: budget)
    config = rx.load_config(preset, overrides={"env.game": "pong"})
    share = resources.share_cpu(config, on_gpu)
    if (preset, on_gpu) == ("rainbow", False) and budget in (2, 3):
        assert (share.threads, share.workers) == (budget, budget)
        return
    assert share.threads >= 1 and share.threads + share.workers <= budget
    if budget <= 8 and not on_gpu:
        assert share.threads + share.workers == budget
