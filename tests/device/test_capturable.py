"""The update and the acting pass of every preset obey the rules of graph capture."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rainbowx.agent.graph_check import sample_agent
from rainbowx.device.backends import Backend
from rainbowx.device.watch import Watch
from tests.device.presets import NAMES, preset
from tests.device.tracing import memory_of, record, tensors_in

CPU = torch.device("cpu")


def two_rounds(name, plant=lambda learner: None):
    """Pairs of runs, of the update and of acting, with all that may change changed in between."""
    config, spec = preset(name)
    learner, actor = sample_agent(config, spec, Backend())
    plant(learner)
    runs = []
    for rate, beta in ((1e-4, 0.4), (3e-5, 0.9)):
        learner.update(rate, beta)
        actor.values(learner.replay.sample(config.env.count).obs)
        runs += [(record(work), Watch(vars(work), CPU)) for work in (learner.work, actor.work)]
        learner.update_target(0.5)
        learner.update_target()
        learner.load_state_dict({key: x.clone() for key, x in learner.state_dict().items()})
        for generator in (learner.generator, actor.generator):
            generator.set_state(generator.get_state())
        if config.network.centered:
            learner.policy.network.input.set_center(torch.rand(spec.frame_shape))
    return runs[::2], runs[1::2]


@pytest.mark.parametrize("name", NAMES)
def test_every_run_is_the_same_graph(name):
    for (first, watch), (second, _) in two_rounds(name):
        assert watch.built_in
        assert not watch.changed()
        assert len(first.calls) > 10
        assert first.trace() == second.trace()
        assert first.host_waits() == first.scatters() == []
        # Capture registers only these generators, and undoes its warm-up only in these tensors.
        assert first.generators() <= {generator._cdata for generator in watch.generators}
        assert first.written() <= {memory_of(tensor) for tensor in watch.tensors}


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
    state = learner.optimizer.state
    state.update({p: m._replace(exp_avg=m.exp_avg.clone()) for p, m in state.items()})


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
def test_the_traces_and_the_watch_show_a_planted_fault(plant):
    (first, watch), (second, _) = two_rounds("der", plant)[0]
    assert first.trace() != second.trace()
    assert watch.obstacle or watch.changed()


def test_state_that_capture_is_not_told_of_shows():
    def plant(learner):
        def hook(*_, calls=torch.zeros(())):  # noqa: B008
            calls.add_(1)

        hook.capturable = True
        learner.objective.register_forward_hook(hook)

    tape, watch = two_rounds("fast", plant)[0][0]
    assert len(tape.written() - {memory_of(tensor) for tensor in watch.tensors}) == 1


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
