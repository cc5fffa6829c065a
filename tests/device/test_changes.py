"""Whatever a user changes, and whenever, the fast paths give what plain eager PyTorch gives."""

from functools import cache
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm
from torch.overrides import TorchFunctionMode

from rainbowx.agent.actor import Actor
from rainbowx.device.backends import Backend, CudaBackend, TapedBackend, open_backend
from tests.device.changes import CHANGES, NEUTRAL_CHANGES, HostReader, Subject
from tests.device.doubles import rehearsed_cuda
from tests.learning.building import weights

ALL_CHANGES = CHANGES | NEUTRAL_CHANGES
ROUNDING = 2e-4
"""The most that the kernels' rounding moves a history. Every change moves it far more."""
KINK = 5e-6
ROUNDS = 4
"""After a change in round 1, the work runs eagerly, is recorded again, and is replayed."""
# The rule for stale work is the tape's. So a graph gets one change of each kind, and each change
# that brings state which the warm-up before a capture must put back.
GRAPH_CHANGES = [
    "a forward hook on a convolution",
    "Tanh for a ReLU",
    "new data",
    "a frozen encoder",
    "a new clip",
    "a new tau",
    "a rule in advantage learning",
    "a capturable layer's attribute",
]
STATEFUL_CHANGES = [
    "dropout",
    "batch norm",
    "spectral norm",
    "a new generator",
    "another optimiser",
]


class KinkWatch(TorchFunctionMode):
    """Notices a ReLU whose input is so near zero that rounding decides if a gradient passes."""

    near = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if "relu" in function.__name__ and args[0].requires_grad:
            sizes = args[0].detach().abs()
            self.near |= bool(((sizes > 0) & (sizes < KINK)).any())
        return function(*args, **kwargs or {})


def history(changes, backend, kernels, rounds=ROUNDS, seed=1):
    """What a user sees of a short run. `changes` has the changes to make before each round."""
    subject, seen = Subject(seed, device=backend, kernels=kernels), []
    learner, obs = subject.learner, subject.learner.replay.copy().sample(2).obs
    actor = Actor(learner.policy, backend, 2, np.uint8, noisy=True, seed=0)
    with subject.contexts:
        for index in range(rounds):
            for change in changes.get(index, ()):
                change(subject)
            before = weights(learner.objective.online)
            metrics = learner.update(1e-2)
            step = weights(learner.objective.online) - before
            if index % 3 == 1:
                learner.update_target()
            values = np.stack([actor.values(obs), learner.policy.values(obs)])
            losses = [metrics["loss"], metrics["grad_norm"]]
            seen.append([step.numpy(), values, np.array(losses), learner.replay.priorities()])
    return seen


def gap(ours, expected):
    """The largest relative difference between two histories."""
    pairs = zip(chain(*ours), chain(*expected), strict=True)
    gaps = (norm(a - b) / norm(b) if a.shape == b.shape else np.inf for a, b in pairs)
    return np.max([0, *gaps])


def plain_history(changes, rounds):
    """The plain run from the first seed that keeps it clear of every kink, and that seed."""
    for seed in range(1, 30):
        with KinkWatch() as kinks:
            seen = history(changes, Backend(), False, rounds, seed)
        if not kinks.near:
            return seen, seed
    raise RuntimeError("Every plain run came near a kink.")


@cache
def unchanged(rounds, seed):
    return history({}, Backend(), False, rounds, seed)


def check(changes, rounds=ROUNDS):
    """Hold the fast paths to the plain run, and give how far the changes move that run."""
    plain, seed = plain_history(changes, rounds)
    fast = history(changes, TapedBackend(), True, rounds, seed)
    assert gap(fast, history(changes, Backend(), True, rounds, seed)) == 0
    assert gap(fast, plain) < ROUNDING
    return gap(plain, unchanged(rounds, seed))


@pytest.mark.parametrize(
    ("name", "when", "rounds"),
    [
        *(pytest.param(name, 1, ROUNDS, id=f"{name}, later") for name in ALL_CHANGES),
        # Nothing is recorded yet at the start, so the quick tests take a third of those.
        *(
            pytest.param(name, 0, 2, id=f"{name}, first", marks=[pytest.mark.slow] * (i % 3 > 0))
            for i, name in enumerate(ALL_CHANGES)
        ),
    ],
)
def test_a_change_on_the_cpu(name, when, rounds):
    effect = check({when: [ALL_CHANGES[name]]}, rounds)
    assert effect > 100 * ROUNDING if name in CHANGES else effect < ROUNDING


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=() if name in GRAPH_CHANGES + STATEFUL_CHANGES else pytest.mark.slow
        )
        for name in ALL_CHANGES
    ],
)
def test_a_change_under_rehearsed_cuda_graphs(name):
    changes = {1: [ALL_CHANGES[name]]}
    with rehearsed_cuda():
        graphed = history(changes, CudaBackend(torch.device("cpu"), True), False)
    assert gap(graphed, history(changes, Backend(), False)) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", GRAPH_CHANGES)
def test_a_change_on_a_gpu(name):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        backends = (open_backend("cuda", graphs) for graphs in (True, False))
        assert gap(*(history({1: [CHANGES[name]]}, b, False) for b in backends)) < 1e-2


def test_a_tape_notices_a_part_that_is_not_as_capturable_as_it_says():
    check({1: [lambda subject: subject.layers.append(HostReader())]})


# The others hide or replace the layers that later changes look for.
COMBINABLE = sorted(
    ALL_CHANGES.keys()
    - {"a module around the layers", "float64", "an assigned state", "a loaded state"}
    - {"torch's Linear in the head", "a hook on all modules"}
)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.lists(st.sampled_from(COMBINABLE), min_size=2, max_size=5, unique=True), st.randoms())
def test_sequences_of_changes(names, random):
    changes = {}
    for name in names:
        changes.setdefault(random.randrange(6), []).append(ALL_CHANGES[name])
    check(changes, rounds=8)
