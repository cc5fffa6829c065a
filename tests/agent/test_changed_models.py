"""What a change to a learner means. tests/device/test_changes.py holds every path to it."""

import copy
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import rainbowx as rx
from rainbowx.agent.sources import ReplaySource
from rainbowx.learning.returns import Scalar
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.device.changes import CHANGES, Subject
from tests.learning.building import build_learner, weights
from tests.reference.rainbow import Recipe


@pytest.fixture
def subject():
    """After its update has been recorded."""
    subject = Subject()
    for _ in range(3):
        subject.learner.update(1e-2)
    return subject


def moves(learner, module):
    before = weights(module)
    learner.update(1e-2)
    return not torch.equal(weights(module), before)


def test_a_frozen_layer_stays_and_a_thawed_one_learns(subject):
    subject.layers.requires_grad_(False)
    assert not moves(subject.learner, subject.layers)
    assert moves(subject.learner, subject.head)
    subject.layers.requires_grad_(True)
    assert moves(subject.learner, subject.layers)


def test_a_model_with_nothing_to_train_is_refused(subject):
    subject.network.requires_grad_(False)
    with pytest.raises(ValueError, match="Every parameter is frozen"):
        subject.learner.update(1e-2)
    subject.head.requires_grad_(True)
    assert moves(subject.learner, subject.head)


def test_new_data_goes_on_learning_with_its_moments(subject):
    CHANGES["new data"](subject)
    assert moves(subject.learner, subject.network)
    assert {moments.step.item() for moments in subject.learner.optimizer.state.values()} == {4}


def test_a_new_layer_learns_from_fresh_moments(subject):
    old, subject.layers[2] = subject.layers[2], nn.Conv2d(8, 16, 3)
    assert moves(subject.learner, subject.layers[2])
    assert not moves(subject.learner, old)
    state = subject.learner.optimizer.state
    assert [state[subject.layers[i].weight].step.item() for i in (0, 2)] == [5, 2]
    assert old.weight not in state


@pytest.mark.parametrize(
    "change",
    ["Tanh for a ReLU", "a padded one", "batch norm", "spectral norm", "pruning a dense layer"],
)
def test_a_copied_target_is_the_online_network(subject, change):
    learner, obs = subject.learner, subject.learner.batch.obs[0]
    learner.update_target()
    CHANGES[change](subject)
    learner.update(1e-2)
    online, target = learner.objective.online.network, learner.objective.target.network
    assert not torch.allclose(target(obs), online(obs))
    learner.update_target()
    torch.testing.assert_close(target(obs), online(obs))
    assert not moves(learner, learner.objective.target.network)


def test_a_state_loads_whichever_layers_are_frozen():
    def freeze(learner, frozen):
        learner.policy.network.encoders.requires_grad_(not frozen)

    for saved_frozen in (True, False):
        saved, loaded = (build_learner(Recipe(side=12), weights_seed=seed) for seed in (0, 1))
        freeze(saved, saved_frozen)
        freeze(loaded, not saved_frozen)
        for learner in (saved, loaded):
            learner.update(1e-2)
        loaded.load_state_dict(saved.state_dict())
        loaded.generator.set_state(saved.generator.get_state())
        loaded.replay = saved.replay.copy()
        for learner in (saved, loaded):
            freeze(learner, False)
            learner.update(1e-2)
        assert torch.equal(weights(loaded.objective), weights(saved.objective))


def test_a_state_without_a_layers_moments_clears_those_that_it_has(subject):
    state = subject.learner.state_dict()
    state = {k: v for k, v in state.items() if not re.match(r"optimizer\..*\.encoders\.", k)}
    subject.learner.load_state_dict(state)
    moments = subject.learner.optimizer.state
    assert not any(tensor.any() for tensor in moments[subject.convolution.weight])
    assert all(tensor.any() for tensor in moments[subject.dense.weight])


def test_a_backward_pass_across_an_update_is_an_error(subject):
    values = subject.network(subject.learner.batch.obs[0].clone()).sum()
    subject.learner.update(1e-2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.backward()


def test_weights_on_a_queue_follow_the_updates(subject):
    """The queue's own thread moves them to shared memory, while the updates go on."""
    twin, queue = Subject(), torch.multiprocessing.get_context("spawn").Queue()
    queue.put(subject.network.state_dict())
    for learner, updates in ((subject.learner, 30), (twin.learner, 33)):
        for _ in range(updates):
            learner.update(1e-2)
    shared = queue.get(timeout=60)
    subject.learner.update(1e-2)
    twin.learner.update(1e-2)
    torch.testing.assert_close(shared, twin.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_learner_is_not_copied(subject, duplicate):
    with pytest.raises(TypeError, match="state_dict"):
        duplicate(subject.learner)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_policy_is_independent(subject, duplicate):
    obs = subject.learner.replay.sample(2).obs
    before, twin = subject.learner.policy.values(obs), duplicate(subject.learner.policy)
    subject.learner.update(1e-2)
    np.testing.assert_array_equal(twin.values(obs), before)


def test_a_loaded_policy_takes_a_change_after_its_first_call(pong_run):
    policy, obs = rx.load_policy(pong_run), np.full((1, 4, 84, 84), 9, np.uint8)
    before, layers = policy.values(obs), policy.network.encoders[0].layers
    assert policy.is_repeatable()
    layers[1] = nn.Tanh()
    layers[2].register_forward_hook(lambda _, __, output: -output)
    with torch.no_grad():
        raw = policy.network(torch.from_numpy(obs))
    expected = policy.returns.mean(policy.returns.decode(raw))[0]
    np.testing.assert_allclose(policy.values(obs), expected, rtol=1e-4, atol=1e-6)
    assert not np.allclose(before, expected, rtol=1e-3)
    assert not policy.is_repeatable()


class Bandit:
    """A batch source without a replay: of two actions, the second pays 1."""

    ready = True

    def __init__(self):
        replay = rx.Replay(10, (1,), np.float32, history=1)
        self.layout, self.errors = ReplaySource(replay, 2, False, 0).layout, []

    def fill(self, batch, beta):
        batch.action[:] = batch.reward[:] = [0, 1]
        batch.obs[:] = batch.weight[:] = 1

    def feed_back(self, keys, errors):
        self.errors.append(errors.max())


def test_a_learner_draws_from_any_batch_source():
    torch.manual_seed(0)
    head = replace(HeadShape(16), sigma=None)
    network, source = Network((1, 1), 2, lambda shape: nn.Identity(), head, 1), Bandit()
    learner = rx.Learner(network, Scalar(), source, device="cpu")
    for _ in range(300):
        learner.update(1e-2)
    np.testing.assert_allclose(learner.policy.values([1.0]), [0, 1], atol=0.02)
    assert len(source.errors) == 299
    assert source.errors[-1] < 0.02 < source.errors[0]
