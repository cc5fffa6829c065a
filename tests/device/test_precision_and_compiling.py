"""`precision` and `compile` change the speed of an update, and its rounding, but nothing else."""

from functools import partial

import pytest
import torch

from rainbowx import kernels
from rainbowx.agent.graph_check import sample_agent
from rainbowx.config.loading import amend
from rainbowx.device.backends import Backend, open_backend
from rainbowx.learning.returns import Target
from tests.device.presets import preset
from tests.learning.building import weights

SLOW_BTR = pytest.param("btr", marks=pytest.mark.slow)
AGENTS = ["fast", "drq", SLOW_BTR, "munchausen", "renault", "gym-vector"]


def losses_and_change(name, backend, **changes):
    config, spec = preset(name)
    learner, _ = sample_agent(amend(config, changes.items()), spec, backend)
    before, losses = weights(learner.objective.online), []
    with kernels.use(False):
        for update in range(4):
            if metrics := learner.update(2e-5 / (1 + update)):
                losses.append(metrics["loss"])
            learner.update_target()
    return torch.tensor(losses), (weights(learner.objective.online) - before).cpu()


def gaps(ours, right):
    return [float((a - b).norm() / b.norm()) for a, b in zip(ours, right, strict=True)]


@pytest.fixture
def without_code_generation(monkeypatch):
    """The compiler's front half, which is the same for every device and needs no C++ compiler."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


@pytest.mark.parametrize("name", AGENTS)
def test_bfloat16_stays_close(name):
    lowered = losses_and_change(name, Backend(), precision="bfloat16")
    of_loss, of_weights = gaps(lowered, losses_and_change(name, Backend()))
    assert 0 < of_loss < 0.02
    assert of_weights < 0.5


def test_returns_stay_in_float32():
    config, spec = preset("rainbow")
    learner, _ = sample_agent(config, spec, Backend())
    returns, mass = learner.policy.returns, torch.rand(3, 51)
    target = Target(torch.rand(3), torch.rand(3), mass)
    exact = returns.mean(mass), returns.project(target)
    with torch.autocast("cpu", torch.bfloat16):
        assert all(map(torch.equal, exact, (returns.mean(mass), returns.project(target))))


@pytest.mark.usefixtures("without_code_generation")
@pytest.mark.parametrize("name", ["fast", "drq", SLOW_BTR])
def test_the_compiled_update_is_the_update(name):
    compiled = losses_and_change(name, Backend(), compile=True)
    assert max(gaps(compiled, losses_and_change(name, Backend()))) < 1e-3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_generated_code_agrees(device, precision):
    compiled = losses_and_change("fast", open_backend(device), compile=True, precision=precision)
    plain = losses_and_change("fast", open_backend(device, graphs=False), precision=precision)
    of_loss, of_weights = gaps(compiled, plain)
    assert of_loss < 0.02
    # A GPU's convolutions round to TF32, and Adam magnifies that.
    assert of_weights < (0.5 if precision != "float32" else 0.02 if device == "cpu" else 0.1)
