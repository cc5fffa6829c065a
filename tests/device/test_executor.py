"""When work is recorded, when it is not, and what the user is told."""

from threading import Thread

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from rainbowx import _kernels, kernels
from rainbowx.agent.actor import Actor
from rainbowx.device import tape
from rainbowx.device.backends import Backend, CudaBackend, TapedBackend
from rainbowx.device.executor import MOST_PATIENCE_CALLS, WORTHWHILE_REPLAYS, Executor
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.bootstrap import Double
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam
from tests.device.changes import CHANGES, HostReader, Subject
from tests.device.doubles import rehearsed_cuda
from tests.learning.building import build_learner
from tests.reference.rainbow import Recipe

SMALL = Recipe(side=12, batch_size=4)
TAPED = "replayed from a tape; C++ kernels for convolutions, the head, Adam"


class CountingBackend(TapedBackend):
    recordings = 0

    def capture(self, *arguments):
        self.recordings += 1
        return super().capture(*arguments)


class Rule:
    calls = 0

    def __call__(self, passes):
        self.calls += 1
        return Double()(passes)


class CapturableRule(Rule):
    capturable = True


class CountingAdam(Adam):
    calls = 0

    def step(self, gradients, learning_rate):
        self.calls += 1
        return super().step(gradients, learning_rate)


class CapturableEncoder(nn.Module):
    capturable = True

    def __init__(self, shape):
        super().__init__()
        self.convolution, self.activation = nn.Conv2d(shape[0], 2, 4, 4), torch.tanh
        self.calls, self.sizes = 0, []

    def forward(self, x):
        self.calls += 1
        self.sizes.append(len(x))
        return self.activation(self.convolution(x))


@pytest.fixture(params=["tape", "CUDA graph"])
def backend(request):
    if request.param == "tape":
        yield TapedBackend()
    else:
        with rehearsed_cuda():
            yield CudaBackend(torch.device("cpu"), graphs=True)


def update(learner, times):
    for _ in range(times):
        learner.update(1e-3)


def test_a_users_parts_run_at_every_update_however_deep_they_sit(backend):
    rule = Rule()
    wrapped = AdvantageLearning(AdvantageLearning(rule, 0.1), 0.1)
    update(build_learner(SMALL, bootstrap=wrapped, device=backend), 16)
    learner, optimizer = build_learner(SMALL, device=backend), CountingAdam()
    learner.optimizer = Decaying(optimizer, learner.policy.network, 0.1)
    update(learner, 16)
    assert rule.calls == optimizer.calls == 16


def test_a_capturable_part_runs_only_while_it_is_recorded(backend):
    rule = CapturableRule()
    learner = build_learner(SMALL, bootstrap=AdvantageLearning(rule, 0.1), device=backend)
    update(learner, 1)
    calls = rule.calls
    update(learner, 15)
    assert rule.calls == calls


def test_a_capturable_part_does_not_vouch_for_the_parts_that_it_holds():
    outer, inner = CapturableRule(), Rule()
    outer.inner = inner
    assert "bootstrap.inner (Rule)" in build_learner(SMALL, bootstrap=outer).describe()


def test_what_a_part_counts_does_not_make_other_recordings_stale():
    backend = CountingBackend()
    learner = build_learner(SMALL, encoder=CapturableEncoder, device=backend)
    actor = Actor(learner.policy, backend, 2, np.uint8, noisy=True, seed=0)
    for _ in range(20):
        learner.update(1e-3)
        actor.values(learner.replay.sample(2).obs)
    assert backend.recordings == 2


def test_a_hook_that_is_a_builtin_fires_at_every_update(backend):
    learner, gradients = build_learner(SMALL, device=backend), []
    update(learner, 2)
    learner.policy.network.head.hidden[0].weight.register_hook(gradients.append)
    update(learner, 5)
    assert len(gradients) == 5


def test_work_is_recorded_again_once_the_obstacle_has_gone():
    learner = build_learner(SMALL, device=(backend := CountingBackend()))
    update(learner, 100)
    handle = learner.policy.network.register_forward_hook(lambda *_: None)
    update(learner, 3)
    assert backend.recordings == 1
    handle.remove()
    update(learner, 1)
    assert backend.recordings == 2


def test_work_that_keeps_changing_is_seldom_recorded_until_it_settles():
    learner = build_learner(SMALL, device=(backend := CountingBackend()))
    for index in range(60):
        learner.optimizer.clip = 1.0 + index // 3
        update(learner, 1)
    assert backend.recordings <= 3
    recordings = backend.recordings
    update(learner, 10)
    assert backend.recordings == recordings + 1


class Scaling:
    def __init__(self):
        self.x, self.factor = torch.ones(1), 1.0

    def prepare(self):
        pass

    def __call__(self):
        return self.x * self.factor


def test_the_wait_before_a_recording_doubles_up_to_a_limit_and_ends_once_the_work_has_settled():
    work, backend = Scaling(), CountingBackend()
    executor = Executor(work, backend, use_kernels=False)

    def eager_calls_after_a_change():
        work.factor += 1
        before, calls = backend.recordings, 0
        while backend.recordings == before and calls < 2 * MOST_PATIENCE_CALLS:
            assert executor().item() == work.factor
            calls += 1
        return calls - 1

    waits = [eager_calls_after_a_change() for _ in range(11)]
    assert waits == [min(2**changes - 1, MOST_PATIENCE_CALLS) for changes in range(11)]
    for _ in range(WORTHWHILE_REPLAYS):
        executor()
    assert eager_calls_after_a_change() == 0


def test_a_part_that_counts_its_calls_is_recorded_again_after_a_change():
    learner = build_learner(
        SMALL, bootstrap=CapturableRule(), device=(backend := CountingBackend())
    )
    update(learner, 2)
    learner.optimizer.clip = 1.0
    update(learner, 3)
    assert backend.recordings == 2


@pytest.mark.parametrize("calls_before", [0, 1], ids=["recording", "replay"])
def test_no_thread_moves_a_tensor_to_shared_memory_while_the_work_reads_it(calls_before):
    sharers = []

    class Interrupted(Scaling):
        def __call__(self):
            for sharer in sharers:
                sharer.start()
                sharer.join(0.2)
            return torch.tensor(self.x.is_shared())

    executor = Executor(work := Interrupted(), Backend(), use_kernels=False)
    for _ in range(calls_before):
        executor()
    sharers.append(Thread(target=work.x.share_memory_))
    assert not executor()
    sharers[0].join()
    assert work.x.is_shared()


def test_ordinary_training_records_once():
    learner = build_learner(SMALL, device=(backend := CountingBackend()))
    for _ in range(3):
        update(learner, 2)
        learner.update_target(0.5)
        learner.policy(learner.replay.sample(1).obs)
        learner.load_state_dict(learner.state_dict())
        learner.describe()
    assert backend.recordings == 1


def test_a_mode_sees_every_operation_of_an_update():
    recorded, plain = build_learner(SMALL), build_learner(SMALL, graphs=False, kernels=False)
    update(recorded, 2)
    flops = []
    for learner in (recorded, plain):
        with FlopCounterMode(display=False) as counter:
            update(learner, 1)
        flops.append(counter.get_total_flops())
    assert flops[0] == flops[1] > 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, TAPED),
        ({"graphs": False}, "eager, since graphs is false; C++ kernels"),
        ({"kernels": False}, "replayed from a tape; no C++ kernels, since they are turned off"),
        ({"precision": "bfloat16"}, "replayed from a tape; no C++ kernels in the networks"),
        ({"compile": True}, "compiled"),
        ({"compile": True, "bootstrap": Rule()}, "eager, since objective.bootstrap (Rule) is not"),
        ({"bootstrap": CapturableRule()}, TAPED),
    ],
)
def test_it_says_how_the_update_runs(settings, expected):
    assert build_learner(SMALL, **settings).describe().startswith(expected)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("a rule in advantage learning", "objective.bootstrap.rule (DriftingRule) is not declared"),
        ("an optimiser in the decay", "optimizer.optimizer (DriftingAdam) is not declared"),
        (
            "a forward hook on a convolution",
            "a hook on objective.online.network.encoders.0.layers.2",
        ),
        ("a gradient hook on a large weight", "a hook on objective.online.network.head.hidden.1"),
        ("a hook on all modules", "a hook is registered for all modules"),
        ("cumulative batch norm", "its momentum is None"),
        ("Tanh for a ReLU", "some convolutions do not suit them"),
    ],
)
def test_it_names_what_slows_the_update(change, expected):
    subject = Subject()
    assert subject.learner.describe() == TAPED
    with subject.contexts:
        CHANGES[change](subject)
        assert expected in subject.learner.describe()


def test_it_says_when_the_tape_gives_up(monkeypatch):
    subject = Subject()
    subject.layers.append(HostReader())
    update(subject.learner, 1)
    assert subject.learner.describe().startswith("eager, since it reads a tensor's value")
    monkeypatch.setattr(tape, "MOST_BYTES", 100)
    update(learner := build_learner(SMALL), 1)
    assert learner.describe().startswith("eager, since a tape would keep over")


def test_it_says_when_the_kernels_have_one_thread(monkeypatch):
    monkeypatch.setattr(_kernels, "threaded", False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert "on one thread" in build_learner(SMALL).describe()


@pytest.mark.parametrize("off", [{"kernels": False}, "use"])
def test_kernels_can_be_turned_off(off, monkeypatch):
    learner = build_learner(SMALL, **({} if off == "use" else off))
    actor = Actor(learner.policy, learner.backend, 1, np.uint8, noisy=True, seed=0)
    if off == "use":
        update(learner, 2)
    for name in ("linear", "adam", "Patches"):
        monkeypatch.delattr(_kernels, name)
    with kernels.use(off != "use"):
        assert learner.update(1e-3)["loss"] > 0
        obs = learner.replay.sample(1).obs
        assert actor.values(obs).shape == learner.policy.values(obs).shape


def test_the_opening_lines_say_how_the_update_runs(cli, tmp_path):
    command = ["train", "--env", "CartPole-v1", "--preset", "smoke", "--device", "cpu", "--out"]
    assert "update   replayed from a tape; C++ kernels" in cli(*command, tmp_path / "a")[1]
    out = cli(*command, tmp_path / "b", "--set", "bootstrap=tests.user_code:Pessimist")[1]
    assert "update   eager, since objective.bootstrap (Pessimist) is not declared capturable" in out
