import numpy as np
import pytest
import torch
from torch import nn

from rainbowx.agent.actor import Actor
from rainbowx.errors import InputError
from rainbowx.nets.encoders import mlp_encoder
from tests.learning.building import build_learner, build_replay, reference_of
from tests.reference.networks import noise_size, set_noise
from tests.reference.rainbow import Recipe

RECIPE = Recipe(members=3)
OBS = np.random.default_rng(0).integers(256, size=(5, 4, 28, 28), dtype=np.uint8)


@pytest.fixture(scope="module")
def learner():
    return build_learner(RECIPE)


@torch.no_grad()
def test_values_are_the_noiseless_mean_of_the_members(learner):
    reference, obs = reference_of(learner, RECIPE), torch.from_numpy(OBS)
    each = [reference.q([net], obs).numpy() for net in reference.online.members]
    np.testing.assert_allclose(learner.policy.values(OBS), np.mean(each, 0), atol=1e-5)
    np.testing.assert_allclose(learner.policy.values(OBS, member=2), each[2], atol=1e-5)
    np.testing.assert_array_equal(learner.policy(OBS), np.mean(each, 0).argmax(1), strict=True)


@pytest.mark.parametrize("count", [1, 5])
@torch.no_grad()
def test_each_environment_and_member_acts_under_its_own_noise(learner, count):
    reference, generator = reference_of(learner, RECIPE), torch.Generator().manual_seed(7)
    nets = reference.online.members
    actor = Actor(learner.policy, learner.backend, count, np.uint8, noisy=True, seed=7)
    for _ in range(2):
        noise = torch.randn(3, count, noise_size(nets[0]), generator=generator)
        for row, values in enumerate(actor.values(OBS[:count])):
            for net, draws in zip(nets, noise, strict=True):
                set_noise(net, draws[row])
            expected = reference.q(nets, torch.from_numpy(OBS[row : row + 1]))[0]
            np.testing.assert_allclose(values, expected, atol=1e-5)
        # An evaluation in between neither turns the noise off nor uses any of it up.
        learner.policy(OBS)


def test_a_greedy_actor_has_no_noise(learner):
    actor = Actor(learner.policy, learner.backend, 5, np.uint8, noisy=False, seed=0)
    np.testing.assert_allclose(actor.values(OBS), learner.policy.values(OBS), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        torch.from_numpy,
        lambda obs: obs.astype(np.float64),
        lambda obs: obs[::-1].copy()[::-1],
        lambda obs: np.broadcast_to(obs, obs.shape),
    ],
    ids=["list", "fortran", "tensor", "float64", "negative strides", "read-only"],
)
def test_any_array_gives_the_same_values(learner, convert):
    policy = learner.policy
    np.testing.assert_allclose(policy.values(convert(OBS)), policy.values(OBS), atol=1e-5)


def test_batches_of_any_size_or_none(learner):
    policy = learner.policy
    assert [policy(obs).shape for obs in (OBS[0], OBS[:1], OBS[:0])] == [(), (1,), (0,)]
    assert policy(OBS[3]) == policy(OBS)[3]


def test_a_history_of_one_may_be_left_out():
    recipe = Recipe(history=1)
    replay = build_replay(recipe, (6,), "float32")
    policy = build_learner(recipe, replay, lambda shape: mlp_encoder(shape, [8])).policy
    shapes = [(6,), (1, 6), (7, 6), (1, 1, 6), (7, 1, 6)]
    assert [policy(np.ones(shape)).shape for shape in shapes] == [(), (), (7,), (1,), (7,)]


@pytest.mark.parametrize("shape", [(), (28, 28), (28, 28, 4), (5, 3, 28, 28), (2, 5, 4, 28, 28)])
def test_other_shapes_are_refused(learner, shape):
    with pytest.raises(InputError, match=r"expected \(4, 28, 28\)"):
        learner.policy(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("member", [-1, 3])
def test_a_missing_member_is_refused(learner, member):
    with pytest.raises(InputError, match="numbered 0 to 2"):
        learner.policy.values(OBS, member)


def test_implicit_quantiles_act_repeatably():
    policy = build_learner(Recipe(returns="implicit")).policy
    np.testing.assert_array_equal(policy.values(OBS), policy.values(OBS))


def test_an_actor_does_not_drop_out_though_the_network_was_left_in_training_mode():
    learner = build_learner(Recipe(), encoder=lambda _: nn.Dropout())
    expected = learner.policy.values(OBS)
    actor = Actor(learner.policy, learner.backend, len(OBS), np.uint8, noisy=False, seed=0)
    learner.policy.train()
    np.testing.assert_allclose(actor.values(OBS), expected, rtol=1e-5, atol=1e-7)
