"""Staging under streams that run as late, or as early, as their events allow."""

from itertools import product

import numpy as np
import pytest
import torch

import rainbowx as rx
from rainbowx.agent.actor import Actor
from rainbowx.device.backends import Backend
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.envs.pool import EnvPool
from rainbowx.train.loop import Loop
from tests.device.doubles import DelayingBackend
from tests.learning.building import build_learner
from tests.reference.rainbow import Recipe

SCHEDULES = [None, "copy", "compute"]
LAYOUT = {"bytes": ((3, 5), np.uint8), "stamp": ((2,), np.int64), "half": ((), np.float32)}


def arrives_whole_and_in_order(backend, lag, slots=2, batches=1000):
    inbox, outbox, results = Inbox(backend, LAYOUT, slots), Outbox(backend), []
    run = backend.capture(
        lambda: torch.cat([field.flatten().float() for field in inbox.tensors.values()]),
        (),
        (),
    )
    for stamp in range(1, batches + 1):
        slot = inbox.slots[inbox.reserve()]
        slot["bytes"][...], slot["stamp"][...], slot["half"][...] = stamp % 256, stamp, stamp / 2
        inbox.send()
        outbox.post(run())
        while len(outbox) > (lag if stamp < batches else 0):
            results.append(outbox.collect())
    expected = [[s % 256] * 15 + [s] * 2 + [s / 2] for s in range(1, batches + 1)]
    return np.array_equal(results, expected)


@pytest.mark.parametrize(("hurried", "lag", "slots"), list(product(SCHEDULES, [0, 1, 5], [1, 2])))
def test_stamped_batches(hurried, lag, slots):
    assert arrives_whole_and_in_order(DelayingBackend(hurried), lag, slots)


def test_stamped_batches_on_the_cpu():
    assert arrives_whole_and_in_order(Backend(), lag=5)


@pytest.mark.parametrize(("method", "stream"), list(product(["hold", "wait"], ["copy", "compute"])))
def test_each_hold_and_wait_is_needed(method, stream):
    def without_it(hurried):
        backend = DelayingBackend(hurried)
        original = getattr(backend, method)

        def forgetful(first, *rest):
            if stream != (first if method == "hold" else first[0]):
                original(first, *rest)

        setattr(backend, method, forgetful)
        return backend

    assert not all(arrives_whole_and_in_order(without_it(h), 5, batches=20) for h in SCHEDULES)


def history(backend, lag):
    """All that the host sees of a run."""
    recipe = Recipe(side=12, hidden=8, atoms=5, batch_size=4, members=2, tasks=(("mc",),))
    learner = build_learner(recipe, device=backend, lag=lag)
    actor, seen = Actor(learner.policy, backend, 2, np.uint8, noisy=True, seed=0), []
    for update in range(12):
        seen.append(learner.update(1e-3 / (1 + update)))
        seen += [learner.replay.priorities(member=member).tolist() for member in range(2)]
        if update % 5 == 4:
            seen.append(actor.values(learner.replay.sample(2).obs).tolist())
    return [
        *seen,
        {name: tensor.numpy().tobytes() for name, tensor in learner.state_dict().items()},
    ]


@pytest.mark.parametrize("lag", [0, 3])
def test_a_run_does_not_depend_on_when_the_device_works(lag):
    expected = history(Backend(), lag)
    for hurried in SCHEDULES:
        assert history(DelayingBackend(hurried), lag) == expected


def test_the_host_runs_ahead_of_the_device():
    learner = build_learner(Recipe(side=12), device=DelayingBackend("copy"), lag=1)
    for _ in range(5):
        learner.update(1e-3)
    steps_taken = {moments.step.item() for moments in learner.optimizer.state.values()}
    assert (learner.updates, steps_taken) == (5, {4})


@pytest.mark.parametrize("hurried", SCHEDULES)
def test_an_update_that_is_queued_before_the_actions_arrive_changes_nothing(hurried):
    settings = {"env.id": "CartPole-v1", "learning.steps_per_update": 1, "kernels": False}
    # The stand-in delays only what is captured, so the loop must write nothing else to the device.
    settings |= {"target": "none", "bootstrap": "greedy", "learning.normalize": False}
    settings |= {"network.centered": False, "network.ranged": False}
    config = rx.load_config("smoke", overrides=settings)

    def trained(backend, on_cpu):
        with EnvPool(config.env.settings(), config.env.count, seed=0) as envs:
            loop = Loop(config, envs, backend)
            loop._on_cpu = on_cpu
            while loop.learner.updates < 12:
                loop.advance()
            state = loop.learner.state_dict()
            return envs.obs.tolist(), {name: tensor.tolist() for name, tensor in state.items()}

    assert trained(DelayingBackend(hurried), on_cpu=False) == trained(Backend(), on_cpu=True)
