import numpy as np
import pytest
import torch
from torch import nn

from rainbowx.agent.policy import Policy
from rainbowx.learning.returns import Categorical, ImplicitQuantile, Quantile, Scalar, Target
from rainbowx.learning.scaling import ReturnsFitter, RewardStatistics, adopt, regridding
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network

OBS = np.random.default_rng(0).normal(size=(16, 1, 3)).astype(np.float32)
VALUE_KINDS = [Scalar, lambda: Quantile(5), lambda: ImplicitQuantile(3, 3, 3, 4)]


def policy_of(returns, dueling="separate", members=2):
    torch.manual_seed(0)
    shape, sizes = HeadShape(16, dueling, 0.1), (returns.outputs, returns.cosines, members, 1.0)
    return Policy(Network((1, 3), 4, lambda _: nn.Linear(3, 8), shape, *sizes), returns)


def fitter_of(returns):
    return ReturnsFitter(returns, RewardStatistics(envs=1, gamma=0.9))


def pay(fitter, policy, *rewards):
    for reward in rewards:
        fitter.statistics.add_step(np.array([reward]), np.array([False]))
    fitter.follow(
        policy.network, policy.network, lambda: OBS
    )  # Without a target network, the two are one.


def test_the_statistics_follow_each_environments_discounted_sum():
    statistics = RewardStatistics(envs=2, gamma=0.5)
    for rewards, terminated in (([4, -1], [0, 1]), ([0, -1], [0, 0]), ([4, -1], [1, 0])):
        statistics.add_step(np.array(rewards, np.float32), np.array(terminated, bool))
    assert (statistics.low, statistics.high, statistics.unit) == (-1.5, 5, 11 / 5)
    copy = RewardStatistics(envs=2, gamma=0.5)
    copy.restore(statistics.state())
    copy.add_step(np.array([1, -2], np.float32), np.zeros(2, bool))
    assert (copy.low, copy.high, copy.unit) == (-2.75, 5, 2)


def test_a_few_huge_rewards_raise_the_unit():
    statistics = RewardStatistics(envs=1, gamma=0.5)
    statistics.add_rewards([1e-6] * 9_999 + [-1.0])
    assert statistics.unit == 1 / 200


@pytest.mark.parametrize("kind", VALUE_KINDS)
@pytest.mark.parametrize("dueling", ["none", "separate"])
def test_the_first_reward_scales_the_values_and_later_ones_keep_them(kind, dueling):
    returns = kind()
    returns.follow_rewards()
    policy, fitter = policy_of(returns, dueling), fitter_of(returns)

    def values():
        return policy.values(OBS, noise=torch.Generator().manual_seed(0))

    start = values()
    pay(fitter, policy, 0, 0)
    assert not returns.is_calibrated
    pay(fitter, policy, 1e-3)
    np.testing.assert_allclose(values(), start * 1e-3, rtol=1e-4, atol=1e-9)
    pay(fitter, policy, 2e-3)
    assert returns.unit == 1e-3
    pay(fitter, policy, 0.297)
    assert returns.unit.item() == pytest.approx(0.1)
    np.testing.assert_allclose(values(), start * 1e-3, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("kind", [*VALUE_KINDS[:2], lambda: Categorical(11, None, None)])
def test_the_loss_does_not_depend_on_the_scale_of_the_rewards(kind):
    def loss(scale):
        returns, generator = kind(), torch.Generator().manual_seed(0)
        returns.follow_rewards()
        returns.calibrate(scale)
        raw, following = torch.randn(2, 1, 6, returns.outputs, generator=generator) * 3
        rewards = torch.randn(1, 6, generator=generator) * scale
        target = Target(rewards, torch.full((1, 6), 0.9), returns.decode(following))
        return torch.stack(returns.loss(raw, target, None))

    for scale in (1e-4, 1e4):
        torch.testing.assert_close(loss(scale), loss(1.0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("spacing", ["even", "log"])
@pytest.mark.parametrize(("v_min", "v_max"), [(None, None), (-3.0, None), (None, 7.0)])
def test_a_support_grows_past_the_returns_except_at_an_end_that_was_given(spacing, v_min, v_max):
    returns = Categorical(51, v_min, v_max, spacing=spacing)
    policy, fitter = policy_of(returns), fitter_of(returns)
    pay(fitter, policy, *[-10] * 99)
    pay(fitter, policy, *[40] * 99)
    low, high = returns.support[[0, -1]].tolist()
    assert -200 < low < -125 if v_min is None else low == pytest.approx(v_min)
    assert 500 < high < 800 if v_max is None else high == pytest.approx(v_max)
    assert (returns.support.diff() > 0).all()


@pytest.mark.parametrize("spacing", ["even", "log"])
@pytest.mark.parametrize("ends", [(-10, 10), (-10, 16), (-30, 14), (-1000, 1000)])
def test_regridding_keeps_a_distribution_to_within_an_atom(spacing, ends):
    old, new = (Categorical(51, *pair, spacing=spacing).support for pair in ((-10, 10), ends))
    mix, offset = regridding(old, new)
    for center in (-6.0, 0.0, 3.0):
        logits = (-((old - center) ** 2) / 2).clamp(min=-15).double()
        mean = (mix @ logits + offset).softmax(0) @ new.double()
        gap = new.diff()[(new - center).abs().argmin()]
        assert abs(mean - logits.softmax(0) @ old.double()) < gap


def test_regridding_keeps_the_mean_of_a_typical_distribution_with_spikes():
    old, new = Categorical(51, -10, 10).support, Categorical(51, -10, 16).support
    logits = torch.full((51,), -12.0).double().index_fill(0, torch.tensor([25, 44]), 0)
    mix, offset = regridding(old, new, logits.softmax(0).numpy())
    mean = (mix @ logits + offset).softmax(0) @ new.double()
    assert mean.item() == pytest.approx(3.8, rel=1e-3)


@pytest.mark.parametrize("dueling", ["none", "separate"])
def test_a_network_keeps_its_values_when_its_support_grows(dueling):
    returns = Categorical(51, None, None, spacing="log")
    policy, fitter = policy_of(returns, dueling), fitter_of(returns)
    pay(fitter, policy, 1)
    with torch.no_grad():
        bias = policy.network.head.output[0].bias
        bias.view(-1, 51).sub_((torch.arange(51) - 35.0).square().div(8).clamp(max=15))
    before = policy.values(OBS)
    pay(fitter, policy, *[-1] * 99)
    assert returns.support[0] < -12
    np.testing.assert_allclose(policy.values(OBS), before, rtol=0.05)


@pytest.mark.parametrize("ends", [(-20, 20), (None, 20)])
def test_a_head_that_is_loaded_under_another_support_keeps_about_its_values(ends):
    theirs = policy_of(Categorical(51, -10, 10))
    with torch.no_grad():
        theirs.network.head.output[0].bias.sub_((theirs.returns.support - 4).square().clamp(max=15))
    ours, expected = Policy(theirs.network, Categorical(51, *ends)), theirs.values(OBS)
    adopt(ours.returns, ours.network.head, {"support": theirs.returns.support})
    assert ours.returns.support[-1] == 20
    np.testing.assert_allclose(ours.values(OBS), expected, atol=0.1)
