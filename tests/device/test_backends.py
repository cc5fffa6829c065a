import gc
import os
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from rainbowx.device.backends import (
    WARM_UP_RUNS,
    CudaBackend,
    find_device,
    open_backend,
    torch_settings,
)
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.errors import InputError
from tests.device.doubles import rehearsed_cuda, simulated_streams

CPU = torch.device("cpu")


def test_capture_warms_up_on_its_own_stream_and_leaves_no_mark():
    total, generator, streams = torch.zeros(3), torch.Generator().manual_seed(0), []

    def work():
        streams.append(seen.streams[-1])
        torch.rand(1)
        return total.add_(torch.rand(3, generator=generator)) * 2

    global_state = torch.get_rng_state()
    with rehearsed_cuda() as seen:
        replay = CudaBackend(CPU, graphs=True).capture(work, [generator], [total])
    (graph,), (main,) = seen.graphs, seen.streams
    assert len(streams) > 1
    assert set(streams) == {graph.stream} != {main}
    assert (graph.collecting, gc.isenabled()) == (False, True)
    assert not total.any()
    assert torch.equal(torch.get_rng_state(), global_state)
    assert torch.equal(replay(), 2 * torch.rand(3, generator=torch.Generator().manual_seed(0)))


def test_the_warm_up_comes_after_queued_work_and_before_later_work():
    order = []
    with simulated_streams() as streams:
        streams.queue(lambda: order.append("before"))
        work = partial(streams.queue, lambda: order.append("warm-up"))
        CudaBackend(CPU, graphs=True).capture(work, [], [])
        streams.queue(lambda: order.append("after"))
        streams.current.record_event().synchronize()
    assert order == ["before", *["warm-up"] * WARM_UP_RUNS, "after"]


@pytest.mark.parametrize("on_callers_stream", [False, True])
def test_batches_arrive_whole_through_the_real_backend(on_callers_stream):
    """A stream does nothing until it is waited for, so a copy or event on a wrong one shows."""
    with simulated_streams() as streams, ExitStack() as stack:
        backend = CudaBackend(CPU, graphs=False)
        if on_callers_stream:
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
        inbox, outbox = Inbox(backend, {"stamp": ((1,), np.float32)}), Outbox(backend)
        result = torch.zeros(1)
        for stamp in range(10):
            inbox.slots[inbox.reserve()]["stamp"][...] = stamp
            inbox.send()
            streams.queue(lambda: torch.mul(inbox.tensors["stamp"], 2, out=result))
            outbox.post(result)
        assert [outbox.collect().item() for _ in range(10)] == list(range(0, 20, 2))


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [("auto", 0, "cpu"), ("auto", 1, "cuda:0"), ("cpu", 1, "cpu"), ("cuda:1", 2, "cuda:1")],
)
def test_finding_a_device(monkeypatch, name, gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert find_device(name) == torch.device(expected)
    with rehearsed_cuda():
        assert isinstance(open_backend(name), CudaBackend) == (expected != "cpu")


@pytest.mark.parametrize("name", ["mps", "gpu", "cuda:-1", "cuda:01", "cuda:99", ""])
def test_other_devices_are_refused(name):
    with pytest.raises(InputError, match=f"'{name}'"):
        find_device(name)


@pytest.mark.parametrize("deterministic", [False, True])
def test_settings_are_put_back(deterministic):
    def settings():
        exact = torch.are_deterministic_algorithms_enabled()
        return torch.get_num_threads(), torch.backends.cudnn.benchmark, exact

    before = settings()
    with mock.patch.dict(os.environ), torch_settings(2, torch.device("cuda"), deterministic):
        assert settings() == (2, not deterministic, deterministic)
    assert settings() == before
