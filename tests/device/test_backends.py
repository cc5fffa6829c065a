import os
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import torch

from rainbowx.device import backends
from rainbowx.device.backends import CudaBackend, find_device, open_backend, torch_settings
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.errors import InputError, RunError
from tests.device.doubles import rehearsed_cuda, simulated_streams

CPU = torch.device("cpu")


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
    monkeypatch.setattr(backends, "_check_usable", lambda device: None)
    assert find_device(name) == torch.device(expected)
    with rehearsed_cuda():
        assert isinstance(open_backend(name), CudaBackend) == (expected != "cpu")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("The driver is too old (found version 11040). Please update.", "found version 11040"),
        ("CUDA error: no kernel image is available\nFor debugging...", "no kernel image"),
    ],
)
def test_a_gpu_that_torch_counts_but_cannot_use_is_named(monkeypatch, message, cause):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError(message)))
    with pytest.raises(RunError, match=rf"^[^\n]*cannot use cuda:0.*{cause}.*--device cpu\.$"):
        find_device("cuda")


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
