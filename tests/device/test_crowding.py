import os
import subprocess
import sys
from threading import Event

import pytest
import torch

from rainbowx import _kernels
from rainbowx.device import crowding
from tests.device import spinning


@pytest.mark.skipif(
    sys.platform != "linux" or not _kernels.threaded or len(os.sched_getaffinity(0)) < 2,
    reason="needs GNU's OpenMP on Linux, and two cores",
)
def test_torchs_threads_stop_spinning_for_as_long_as_a_crowded_run_yields():
    """OpenMP reads its settings once, so this needs a new process."""
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    output = subprocess.check_output(
        [sys.executable, "-P", spinning.__file__],
        env=env | {"GOMP_SPINCOUNT": "infinite"},
        text=True,
        timeout=200,
    )
    assert output.split() == ["spins", "sleeps", "spins"]


@pytest.mark.parametrize(
    ("threads", "busy_cores", "yields"),
    [(2, 1.9, False), (2, 1.0, True), (1, 0.2, False), (16, 15.0, True)],
)
def test_threads_yield_only_when_they_miss_a_core(threads, busy_cores, yields, monkeypatch):
    clock, released = [0.0], Event()
    monkeypatch.setattr(crowding, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(crowding, "process_time", lambda: clock[0] * busy_cores)
    monkeypatch.setattr(crowding, "_hold_a_team", released.wait)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    watch = crowding.CrowdWatch()
    for _ in range(10):
        with watch.watching():
            clock[0] += 0.1
    yielding = watch.yielding
    released.set()
    assert yielding == yields
