"""On the CPU, a replayed update is the update."""

from copy import deepcopy
from unittest import mock

import pytest
import torch
from torch import nn

from rainbowx.agent.graph_check import graph_error, sample_agent
from rainbowx.config.loading import amend
from rainbowx.device import tape
from rainbowx.device.backends import Backend, TapedBackend
from rainbowx.learning.objective import Objective
from tests.device.presets import NAMES, preset

WITH_ARGUMENTS = {"MultiheadAttention", "Threshold", "Softmax", "Softmin", "LogSoftmax"}
ACTIVATIONS = sorted(set(nn.modules.activation.__all__) - WITH_ARGUMENTS)


@pytest.mark.parametrize("name", NAMES)
def test_a_tape_equals_eager_bit_for_bit(name):
    assert graph_error(*preset(name), TapedBackend(), Backend(), 4) == 0


@pytest.mark.parametrize("name", ["fast", "btr", "renault", "gym-vector"])
def test_the_presets_are_taped(name):
    learner, _ = sample_agent(*preset(name), TapedBackend())
    learner.update(1e-3)
    with mock.patch.object(Objective, "forward", None):
        learner.update(1e-3)
    assert learner.describe().startswith("replayed from a tape; C++ kernels")


@pytest.mark.parametrize("change", [("precision", "bfloat16"), ("network.hidden", 256)])
def test_so_it_does_with_other_kernels(change):
    config, spec = preset("der", full_size=True)
    assert graph_error(amend(config, [change]), spec, TapedBackend(), Backend(), 4) == 0


def counted(runs, tensor):
    def work():
        runs.append(None)
        return tensor.add_(1) * 2

    return tape.Tape(work)


def test_a_constant_is_computed_once_unless_the_work_changes_it():
    x = torch.ones(3)

    def work():
        fixed, changed = torch.arange(3.0) * 2, torch.arange(3.0) * 3
        return fixed + changed.mul_(x) * 2 + torch.ones_like(x).div(2).cumsum(0)

    recorded = tape.Tape(work)
    for _ in range(3):
        assert torch.equal(recorded(), work())
        x += 1
    assert len(recorded._calls) == 5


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


@pytest.mark.parametrize(("limit", "fits"), [(1200, True), (1199, False)])
def test_the_limit_is_on_all_the_results_together(limit, fits, monkeypatch):
    monkeypatch.setattr(tape, "MOST_BYTES", limit)
    x = torch.zeros(100)
    run = tape.Tape(lambda: x.sin().cos().exp())
    run()
    assert (run.obstacle is None) == fits


def test_a_tensor_may_be_reshaped_in_place_after_it_was_read():
    count, weights = torch.zeros(2, 2), torch.arange(4.0).view(2, 2)

    def work():
        x = count.add_(1) * weights
        doubled = x * 2
        return doubled + x.t_()

    run = tape.Tape(work)
    for calls in (1, 2, 3):
        assert torch.equal(run(), calls * (2 * weights + weights.T))
    assert run.obstacle is None


@pytest.mark.parametrize(
    ("through_python", "obstacle"),
    [
        (lambda count: torch.ones(1) * count.item(), "reads a tensor's value"),
        (lambda count: torch.tensor([0.0]).add_(count), "from Python's data"),
        (lambda count: torch.ones(9)[torch.arange(9) < count].sum()[None], "depends on values"),
        (lambda count: (torch.arange(9) < count).nonzero().max()[None] + 1, "depends on values"),
    ],
    ids=["item", "constant", "mask", "nonzero"],
)
def test_work_that_goes_through_python_runs_as_it_is(through_python, obstacle):
    count = torch.zeros(())
    run = tape.Tape(lambda: through_python(count.add_(1)))
    assert [run().item() for _ in range(3)] == [1, 2, 3]
    assert obstacle in run.obstacle


LAYERS = [
    *(getattr(nn, name)() for name in ACTIVATIONS),
    nn.Threshold(0.1, 2),
    nn.Softmax(1),
    nn.Dropout(),
    nn.Dropout2d(),
    nn.AlphaDropout(),
    nn.BatchNorm2d(4),
    nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    nn.GroupNorm(2, 4),
    nn.LayerNorm(6),
    nn.RMSNorm(6),
    nn.LocalResponseNorm(2),
    nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
    nn.ConvTranspose2d(4, 2, 3),
    nn.MaxPool2d(2),
    nn.AvgPool2d(2),
    nn.LPPool2d(2, 2),
    nn.AdaptiveAvgPool2d(1),
    nn.AdaptiveAvgPool2d(4),
    nn.AdaptiveMaxPool2d(4),
    nn.FractionalMaxPool2d(2, 3),
    nn.ReflectionPad2d(1),
    nn.ZeroPad2d(1),
    nn.PixelShuffle(2),
    nn.Upsample(scale_factor=2, mode="bilinear"),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_pytorchs_layers_are_replayed_exactly(layer):
    def three_steps(runner):
        torch.manual_seed(0)
        model, x = nn.Sequential(nn.Conv2d(4, 4, 1), deepcopy(layer)), torch.empty(3, 4, 6, 6)

        def work():
            gradients = torch.autograd.grad(model(x).sin().sum(), list(model.parameters()))
            return torch.cat([gradient.flatten() for gradient in gradients])

        run = runner(work)
        return [(x.normal_().clone(), run().clone()) for _ in range(3)], model.state_dict()

    torch.testing.assert_close(three_steps(tape.Tape), three_steps(lambda w: w), rtol=0, atol=0)
