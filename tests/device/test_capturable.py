"""The update and the acting pass of every preset obey the rules of graph capture."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rainbowx.agent.graph_check import sample_agent
from rainbowx.device.backends import Backend
from tests.device.presets import NAMES, preset
from tests.device.tracing import memory_of, record, tensors_in


class RecordingBackend(Backend):
    """Keeps a tape of every run of what would be captured."""

    def __init__(self):
        self.runs = []

    def capture(self, work, generator, state):
        def run():
            results = []
            self.runs.append((record(lambda: results.append(work())), generator, state))
            return results[0]

        return run


def two_rounds(name, plant=lambda learner: None):
    """Pairs of runs, of the update and of acting, with all that may change changed in between."""
    config, spec = preset(name)
    learner, actor = sample_agent(config, spec, backend := RecordingBackend())
    plant(learner)
    for rate, beta in ((1e-4, 0.4), (3e-5, 0.9)):
        learner.update(rate, beta)
        actor.values(learner.replay.sample(config.env.count).obs)
        learner.update_target(0.5)
        learner.update_target()
        learner.load_state_dict({key: x.clone() for key, x in learner.state_dict().items()})
        for generator in (learner.generator, actor.generator):
            generator.set_state(generator.get_state())
        if config.network.centered:
            learner.policy.network.input.set_center(torch.rand(spec.frame_shape))
    return backend.runs[::2], backend.runs[1::2]


@pytest.mark.parametrize("name", NAMES)
def test_every_run_is_the_same_graph(name):
    for (first, generator, state), (second, _, _) in two_rounds(name):
        assert len(first.calls) > 10
        assert first.trace() == second.trace()
        assert first.host_waits() == first.scatters() == []
        # Capture registers only this generator, and undoes its warm-up only in this state.
        assert first.generators() <= {generator._cdata}
        assert first.written() <= {memory_of(tensor) for tensor in state}


def float_learning_rate(learner):
    step = learner.optimizer.step
    rate = learner._inbox.slots[0]["learning_rate"]
    learner.optimizer.step = lambda gradients, _: step(gradients, torch.full((), float(rate)))


def float_schedule(learner):
    learner.objective.register_forward_hook(
        lambda _, __, outcome: outcome._replace(loss=outcome.loss * 0.5**learner.updates)
    )


def after(method, change):
    def plant(learner):
        original = getattr(learner, method)
        setattr(learner, method, lambda *args: (original(*args), change(learner)))

    return plant


def rebind_input(learner):
    learner.batch.weight = learner.batch.weight.clone()


def rebind_target(learner):
    for parameter in learner.objective.target.parameters():
        parameter.data = parameter.data.clone()


def rebind_moments(learner):
    learner.optimizer.first = [moment.clone() for moment in learner.optimizer.first]


def replace_generator(learner):
    learner.generator = learner.generator.clone_state()


@pytest.mark.parametrize(
    "plant",
    [
        float_learning_rate,
        float_schedule,
        after("update", rebind_input),
        after("update_target", rebind_target),
        after("load_state_dict", rebind_moments),
        after("load_state_dict", replace_generator),
    ],
    ids=["float rate", "float schedule", "input", "target", "moments", "generator"],
)
def test_the_traces_show_a_planted_fault(plant):
    (first, _, _), (second, _, _) = two_rounds("der", plant)[0]
    assert first.trace() != second.trace()


def test_state_that_capture_is_not_told_of_shows():
    def plant(learner):
        calls = torch.zeros(())
        learner.objective.register_forward_hook(lambda *_: [calls.add_(1)].clear())

    tape, _, state = two_rounds("fast", plant)[0][0]
    assert len(tape.written() - {memory_of(tensor) for tensor in state}) == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0]),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x[[0, 1]],
        lambda x: x + torch.tensor([1.0]),
        lambda x: torch.nn.functional.one_hot(x.long()),
    ],
    ids=["item", "if", "mask", "nonzero", "list index", "constant", "one_hot"],
)
def test_a_planted_host_wait_shows(fault):
    x = torch.ones(3)
    assert record(lambda: fault(x)).host_waits()


def test_a_planted_scatter_shows():
    x = torch.ones(3, requires_grad=True)
    assert record(lambda: x.gather(0, x.long()).sum().backward()).scatters()


class MetaBackend(Backend):
    """Its tensors hold no values, so whatever reads one fails."""

    device = torch.device("meta")
    shares_host_memory = False


class OnlyMeta(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        # Fused Adam has no meta kernel for a rate that is a tensor, and returns nothing.
        skipped = operation is torch.ops.aten._fused_adam_.tensor_lr
        result = None if skipped else operation(*args, **(kwargs or {}))
        if not all(tensor.is_meta for tensor in tensors_in((args, kwargs, result))):
            raise RuntimeError(f"{operation} uses a tensor on the host")
        return result


def meta_agent(name):
    # There are no meta generators, and meta operations take those of the CPU.
    with mock.patch("torch.Generator", lambda device, real=torch.Generator: real()):
        return sample_agent(*preset(name), MetaBackend())


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_read_or_kept_on_the_host(name):
    learner, actor = meta_agent(name)
    with OnlyMeta():
        results = [learner.work(), actor.work()]
        learner.update_target()
    assert all(result.is_meta and result.dtype == torch.float32 for result in results)


@pytest.mark.parametrize(
    "fault",
    [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, lambda x: x * torch.ones(())],
    ids=["tolist", "numpy", "cpu", "host tensor"],
)
def test_the_meta_device_shows_a_planted_fault(fault):
    learner, _ = meta_agent("gym-vector")
    learner.objective.register_forward_hook(lambda _, __, outcome: [fault(outcome.errors)].clear())
    with pytest.raises((RuntimeError, TypeError), match=r"meta|on the host"), OnlyMeta():
        learner.work()
