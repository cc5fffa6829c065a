from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch

from rainbowx.agent import graph_check
from rainbowx.device import backends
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
    assert code == 0
    assert "agree with eager" in out


@pytest.fixture
def pretend_gpu(monkeypatch):
    def open_backend(device, graphs):
        return backends.CudaBackend(torch.device("cpu"), graphs)

    def small_check(config, spec, *pair, check=graph_check.graph_error):
        return check(*preset("gym-vector"), *pair)

    gpu = SimpleNamespace(name="Pretend", total_memory=2**33)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(backends, "open_backend", open_backend)
    monkeypatch.setattr(graph_check, "graph_error", small_check)
    with rehearsed_cuda():
        yield


def test_it_reports_graphs_that_agree(cli, pretend_gpu):
    code, out, _ = cli("doctor", "--device", "cuda")
    assert code == 0
    assert "cuda:0 (Pretend, 8.0 GiB" in out
    assert "agree with eager" in out


def untold_of_state(self, work, generators, tensors, capture=backends.CudaBackend.capture):
    return capture(self, work, generators, ())


def failing(self, work, generators, tensors):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "message"), [(untold_of_state, "differ from eager"), (failing, "not permitted")]
)
def test_it_reports_graphs_that_do_not(cli, pretend_gpu, monkeypatch, capture, message):
    monkeypatch.setattr(backends.CudaBackend, "capture", capture)
    code, _, errors = cli("doctor", "--device", "cuda")
    assert code == 1
    assert message in errors
    assert "graphs=false" in errors
