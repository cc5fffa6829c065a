import pytest
import torch

from rainbowx.device import crowding


@pytest.mark.parametrize(
    ("threads", "busy_cores", "yields"),
    [(2, 1.9, False), (2, 1.0, True), (1, 0.2, False), (16, 15.0, True)],
)
def test_threads_yield_only_when_they_miss_a_core(threads, busy_cores, yields, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(crowding, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(crowding, "process_time", lambda: clock[0] * busy_cores)
    monkeypatch.setattr(crowding, "YIELDING_SECONDS", 0.5)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    watch = crowding.CrowdWatch()
    for _ in range(10):
        with watch.watching():
            clock[0] += 0.1
    assert watch.yielding == yields
