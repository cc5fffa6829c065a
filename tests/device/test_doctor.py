from functools import partial
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch

from rainbowx.agent import graph_check
from rainbowx.device import backends
from rainbowx.device.cuda_graphs import CaptureError
from rainbowx.frames import vector_path
from rainbowx.system.machine import cpu_budget
from tests.device.doubles import rehearsed_cuda
from tests.device.presets import preset


def test_it_describes_the_machine(cli):
    code, out, _ = cli("doctor", "--device", "cpu")
    shown = {line[:13].strip(): line[13:] for line in out.splitlines()}
    assert code == 0
    assert (shown["torch"], shown["vector path"]) == (version("torch"), vector_path())
    assert shown["CPU budget"].startswith(f"{cpu_budget()} core")
    assert shown["device"].startswith("cpu")
    assert "CUDA graphs" not in shown


def test_a_missing_device_is_bad_input(cli):
    code, _, errors = cli("doctor", "--device", "cuda:99")
    assert code == 2
    assert "no device 'cuda:99'" in errors


@pytest.mark.gpu
def test_it_checks_a_gpu(cli):
    code, out, _ = cli("doctor")
    print(out)
    assert code == 0
    assert "agree with the CPU" in out
    assert "agree with eager" in out


@pytest.fixture
def pretend_gpu(monkeypatch):
    def open_backend(device, graphs):
        return backends.CudaBackend(torch.device("cpu"), graphs)

    def small_check(check, config, spec, *pair):
        return check(*preset("fast"), *pair, updates=4)

    gpu = SimpleNamespace(name="Pretend", total_memory=2**33)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(backends, "open_backend", open_backend)
    monkeypatch.setattr(backends, "_check_usable", lambda device: None)
    for name in ("graph_error", "device_error"):
        monkeypatch.setattr(graph_check, name, partial(small_check, getattr(graph_check, name)))
    with rehearsed_cuda():
        yield


def test_it_reports_graphs_that_agree(cli, pretend_gpu):
    code, out, _ = cli("doctor", "--device", "cuda")
    assert code == 0
    assert "cuda:0 (Pretend, 8.0 GiB" in out
    assert "agree with eager" in out


def test_it_reports_a_gpu_that_computes_something_else(cli, pretend_gpu, monkeypatch):
    def lossy_copy(self, destination, source, stream):
        destination.copy_(source * 2 if source.is_floating_point() else source)

    monkeypatch.setattr(backends.CudaBackend, "copy", lossy_copy)
    code, _, errors = cli("doctor")
    assert code == 1
    assert "differ from the CPU's" in errors


def test_it_reports_a_gpu_that_cannot_be_used(cli, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", ones)
    code, _, errors = cli("doctor")
    assert code == 1
    assert "driver on your system is too old" in errors


def moving_on(self, work, generators, *rest, capture=backends.CudaBackend.capture):
    replay = capture(self, work, generators, *rest)
    if self.recording_name:
        torch.rand(1, generator=generators[0])
    return replay


def failing(self, work, *_):
    if self.recording_name:
        raise CaptureError("operation not permitted when stream is capturing")
    return work


@pytest.mark.parametrize(
    ("capture", "message"), [(moving_on, "differ from eager"), (failing, "not permitted")]
)
def test_it_reports_graphs_that_do_not(cli, pretend_gpu, monkeypatch, capture, message):
    monkeypatch.setattr(backends.CudaBackend, "capture", capture)
    code, _, errors = cli("doctor", "--device", "cuda")
    assert code == 1
    assert message in errors
    assert "graphs=false" in errors
