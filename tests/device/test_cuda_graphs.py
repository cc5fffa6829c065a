"""Capturing: what it leaves behind, its parallel branches, and how it checks itself."""

import gc

import pytest
import torch
from torch import nn

from rainbowx.agent.graph_check import sample_agent
from rainbowx.device import branches, cuda_graphs
from rainbowx.device.backends import Backend, CudaBackend
from rainbowx.device.cuda_graphs import CaptureError
from tests.device.doubles import rehearsed_cuda, simulated_streams
from tests.device.presets import preset

CPU = torch.device("cpu")


def losses(learner, updates=4):
    return [metrics["loss"] for _ in range(updates) if (metrics := learner.update(1e-4))]


def test_capture_leaves_no_mark(backend):
    backend = backend()
    device, collecting = backend.device, []
    total, generator = torch.zeros(3, device=device), torch.Generator(device).manual_seed(0)

    def work():
        collecting.append(gc.isenabled())
        torch.rand(1)
        return total.add_(torch.rand(3, generator=generator, device=device)) * 2

    global_state = torch.get_rng_state()
    replay = backend.capture(work, [generator], [total])
    assert (collecting[-1], gc.isenabled()) == (False, True)
    assert not total.any()
    assert torch.equal(torch.get_rng_state(), global_state)
    first_draw = torch.rand(3, generator=torch.Generator(device).manual_seed(0), device=device)
    assert torch.equal(replay(), 2 * first_draw)


def test_the_warm_up_comes_after_queued_work_and_before_later_work():
    order = []

    def work():
        streams.queue(lambda: order.append("warm-up"))
        return torch.ones(1)

    with simulated_streams() as streams:
        streams.queue(lambda: order.append("before"))
        CudaBackend(CPU, graphs=True).capture(work, [], [])
        streams.queue(lambda: order.append("after"))
        streams.current.record_event().synchronize()
    assert (order[0], set(order[1:-1]), order[-1]) == ("before", {"warm-up"}, "after")


def test_branches_keep_every_dependency(backend):
    """Reads after writes, writes after reads, writes through views, and batch norm's statistics."""
    backend, norm = backend(), nn.BatchNorm1d(8)
    start = torch.arange(32.0).view(4, 8).sin()

    def work(x, norm):
        doubled, squared = x * 2, x * x
        x[0].add_(1)
        normalised = norm(doubled)
        x.mul_(norm.running_mean)
        torch.add(squared, 1, out=doubled)
        return (normalised + doubled + x).flatten()

    with torch.no_grad():
        x, device_norm = start.to(backend.device, copy=True), nn.BatchNorm1d(8).to(backend.device)
        state = [x, *device_norm.buffers()]
        replay = backend.capture(lambda: work(x, device_norm), [], state, branched=True)
        for _ in range(3):
            torch.testing.assert_close(replay().cpu(), work(start, norm))


def test_the_passes_of_an_update_are_parallel_branches():
    with rehearsed_cuda() as seen:
        learner, _ = sample_agent(*preset("rainbow"), CudaBackend(CPU, graphs=True))
        learner.update(1e-4)
    (graph,) = seen.graphs
    assert graph.tape.longest_chain < 0.5 * len(graph.tape.calls)


@pytest.mark.parametrize("fault", ["a lost wait", "a lost step", "a frozen draw"])
def test_a_broken_graph_is_set_aside_and_the_run_is_unchanged(monkeypatch, caplog, fault):
    record = cuda_graphs._record

    def faulty_record(*arguments):
        with monkeypatch.context() as patch:
            if fault == "a lost wait":
                patch.setattr(branches, "_written", lambda *_: ())
            recorded = record(*arguments)
        tape = seen.graphs[-1].tape
        lost = {"a lost step": "_fused_adam_", "a frozen draw": "randn"}.get(fault)
        for call in tape.calls:
            if call.operation._opname == lost:
                call.operation, call.args, call.kwargs = torch.ops.aten.alias.default, (), {}
                for result in call.results:
                    result.neg_()
        return recorded

    monkeypatch.setattr(cuda_graphs, "_record", faulty_record)
    with rehearsed_cuda() as seen:
        learner, _ = sample_agent(*preset("rainbow"), CudaBackend(CPU, graphs=True))
        assert losses(learner) == losses(sample_agent(*preset("rainbow"), Backend())[0])
    assert learner.describe().startswith("eager, since its CUDA graph gave other results")
    assert len(caplog.records) == 1


class NotReallyCapturable(nn.Module):
    capturable = True

    def __init__(self, how):
        super().__init__()
        self.how = how

    def forward(self, x):
        if self.how == "synchronize" and x.is_cuda:
            torch.cuda.synchronize()
            return x
        return x if x.sum() > -1 else -x


@pytest.mark.parametrize("how", ["if", "synchronize"])
def test_a_capture_that_fails_goes_on_eagerly_with_one_line(backend, caplog, how):
    def history(graphs):
        learner, _ = sample_agent(*preset("rainbow"), backend(graphs))
        learner.policy.network.encoders[0].layers.append(NotReallyCapturable(how))
        return losses(learner), learner.describe()

    (ours, way), (right, _) = history(True), history(False)
    assert ours == pytest.approx(right, rel=1e-3)
    assert way.startswith("eager, since capturing it failed")
    (record,) = caplog.records
    assert "\n" not in record.getMessage()
    later, _ = sample_agent(*preset("rainbow"), backend())
    assert losses(later) == pytest.approx(right, rel=1e-3)
    assert later.describe().startswith("replayed from a CUDA graph")


def test_python_state_that_a_graph_would_freeze_is_noticed(backend):
    backend, calls = backend(), []
    one = torch.ones(1, device=backend.device)

    def work():
        calls.append(None)
        return one * len(calls)

    with pytest.raises(CaptureError, match="other results"):
        backend.capture(work, [], [one])


@pytest.mark.gpu
def test_a_graph_outlives_many_others():
    """Torch has 32 streams, and a graph that is freed takes a cuBLAS workspace with it."""

    def agent(graphs=True):
        return sample_agent(*preset("der"), CudaBackend(torch.device("cuda", 0), graphs))[0]

    survivor = agent()
    first = losses(survivor)
    for _ in range(18):
        agent().update(1e-4)
    gc.collect()
    torch.cuda.empty_cache()
    assert first + losses(survivor) == pytest.approx(losses(agent(False), 8), rel=1e-2)
