"""On the CPU, a replayed update is the update."""

import numpy as np
import pytest
import torch
from torch import nn

import rainbowx as rx
from rainbowx.agent.graph_check import fill_with_noise, graph_error, sample_agent
from rainbowx.config.loading import amend
from rainbowx.device import tape
from rainbowx.device.backends import Backend, TapedBackend
from rainbowx.learning.returns import Scalar
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.device.presets import NAMES, preset


@pytest.mark.parametrize("name", NAMES)
def test_a_tape_equals_eager_bit_for_bit(name):
    assert graph_error(*preset(name), TapedBackend(), Backend(), 4) == 0


@pytest.mark.parametrize("name", ["fast", "btr", "renault", "gym-vector"])
def test_the_presets_are_taped(name):
    learner, _ = sample_agent(*preset(name), TapedBackend())
    learner.update(1e-3)
    learner.objective.forward = None
    learner.update(1e-3)
    assert learner.updates == 2


@pytest.mark.parametrize("change", [("precision", "bfloat16"), ("network.hidden", 256)])
def test_so_it_does_with_other_kernels(change):
    config, spec = preset("der", full_size=True)
    assert graph_error(amend(config, [change]), spec, TapedBackend(), Backend(), 4) == 0


def counted(runs, tensor):
    def work():
        runs.append(None)
        return tensor.add_(1) * 2

    return tape.Tape(work)


def test_python_runs_only_once():
    runs = []
    run = counted(runs, torch.zeros(100))
    assert [run()[0].item() for _ in range(3)] == [2, 4, 6]
    assert len(runs) == 1


def test_work_that_is_too_large_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(tape, "MOST_BYTES", 100)
    runs = []
    run = counted(runs, torch.zeros(100))
    assert [run()[0].item() for _ in range(3)] == [2, 4, 6]
    assert len(runs) == 3


def test_work_that_reads_a_value_runs_as_it_is():
    count = torch.zeros(())
    run = tape.Tape(lambda: torch.ones(1) * count.add_(1).item())
    assert [run().item() for _ in range(3)] == [1, 2, 3]


def test_a_users_module_is_never_frozen():
    class Counting(nn.Flatten):
        calls = 0

        def forward(self, x):
            Counting.calls += 1
            return super().forward(x)

    replay = rx.Replay(500, frame_shape=(3,), dtype=np.float32, history=1, n_step=1)
    fill_with_noise(replay, 2)
    network = Network((1, 3), 2, lambda shape: nn.Sequential(Counting()), HeadShape(8), 1)
    learner = rx.Learner(network, Scalar(), replay, device="cpu")
    learner.update(1e-3)
    before = Counting.calls
    learner.update(1e-3)
    assert Counting.calls > before


def test_a_hook_is_never_frozen():
    learner, _ = sample_agent(*preset("gym-vector"), TapedBackend())
    calls = []
    learner.policy.network.encoders[0].register_forward_hook(lambda *_: calls.append(None))
    for _ in range(3):
        learner.update(1e-3)
    assert len(calls) == 3 * 2
