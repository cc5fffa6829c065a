import gc
import os
from unittest import mock

import pytest
import torch

from rainbowx.device.backends import CudaBackend, find_device, open_backend, torch_settings
from rainbowx.errors import InputError
from tests.device.doubles import rehearsed_cuda

CPU = torch.device("cpu")


def test_capture_warms_up_on_its_own_stream_and_leaves_no_mark():
    total, generator, streams = torch.zeros(3), torch.Generator().manual_seed(0), []

    def work():
        streams.append(seen.streams[-1])
        torch.rand(1)
        return total.add_(torch.rand(3, generator=generator)) * 2

    global_state = torch.get_rng_state()
    with rehearsed_cuda() as seen:
        replay = CudaBackend(CPU, graphs=True).capture(work, generator, [total])
    (graph,), (main,) = seen.graphs, seen.streams
    assert len(streams) > 1
    assert set(streams) == {graph.stream} != {main}
    graph.stream.wait_stream.assert_called_once_with(main)
    main.wait_stream.assert_called_once_with(graph.stream)
    assert (graph.collecting, gc.isenabled()) == (False, True)
    assert not total.any()
    assert torch.equal(torch.get_rng_state(), global_state)
    assert torch.equal(replay(), 2 * torch.rand(3, generator=torch.Generator().manual_seed(0)))


def test_copies_and_their_events_share_a_stream():
    destination, copied_on = mock.Mock(), []
    destination.copy_.side_effect = lambda *_, **__: copied_on.append(seen.streams[-1])
    with rehearsed_cuda() as seen:
        backend = CudaBackend(CPU, graphs=True)
        with torch.cuda.stream(callers := torch.cuda.Stream()):
            for stream in ("compute", "copy"):
                backend.copy(destination, None, stream)
                backend.hold(stream, event := backend.record(stream))
                copied_on[-1].record_event.assert_called_once()
                copied_on[-1].wait_event.assert_called_once_with(event)
        backend.wait(event)
    assert copied_on[0] is callers is not copied_on[1]
    destination.copy_.assert_called_with(None, non_blocking=True)
    event.synchronize.assert_called_once()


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
