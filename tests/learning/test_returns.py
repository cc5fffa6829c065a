import math

import pytest
import torch

from rainbowx.learning.returns import Categorical, ImplicitQuantile, Target
from tests.reference.returns import log_support, project, project_onto


def terminal(reward):
    anything = torch.randn(1, 1, 51, generator=torch.Generator().manual_seed(0)).softmax(-1)
    return Target(torch.tensor([[reward]]), torch.zeros(1, 1), anything)


@pytest.mark.parametrize(
    ("reward", "atoms"),
    [(0.0, {25: 1}), (1.0, {27: 0.5, 28: 0.5}), (100.0, {50: 1}), (-100.0, {0: 1})],
)
def test_a_terminal_reward_keeps_all_its_mass(reward, atoms):
    expected = torch.tensor([float(atoms.get(atom, 0)) for atom in range(51)])
    torch.testing.assert_close(Categorical().project(terminal(reward))[0, 0], expected)


@pytest.mark.parametrize(("atoms", "low", "high"), [(51, -10, 10), (2, 0, 1), (101, -3, 200)])
def test_projection_on_and_between_atoms(atoms, low, high):
    torch.manual_seed(0)
    gap = (high - low) / (atoms - 1)
    shift = torch.cat([torch.arange(-20, 20) * gap, torch.randn(40) * (high - low)])
    scale = torch.tensor([0, 0.5, 0.99**3, 1]).repeat(20)
    following = torch.randn(80, atoms).softmax(-1)
    mass = Categorical(atoms, low, high).project(Target(shift[None], scale[None], following[None]))
    torch.testing.assert_close(mass.sum(-1), torch.ones(1, 80))
    torch.testing.assert_close(mass[0], project(following, shift, scale, low, high))


@pytest.mark.parametrize(("atoms", "low", "high"), [(51, -5, 30), (2, 0, 1), (21, 2, 200)])
def test_projection_on_a_log_support(atoms, low, high):
    torch.manual_seed(0)
    returns, support = Categorical(atoms, low, high, spacing="log"), log_support(atoms, low, high)
    torch.testing.assert_close(returns.support, torch.tensor(support))
    shift = torch.cat([torch.zeros(4), torch.randn(36), torch.randn(40) * (high - low)])
    scale = torch.tensor([0, 0.5, 0.99**3, 1]).repeat(20)
    following = torch.randn(80, atoms).softmax(-1)
    mass = returns.project(Target(shift[None], scale[None], following[None]))
    torch.testing.assert_close(mass[0], project_onto(support, following, shift, scale))


@pytest.mark.parametrize("reward", [-4.0, 0.0, 0.01, 1.0, 27.0])
def test_a_log_support_keeps_the_mean(reward):
    returns = Categorical(51, -5, 30, spacing="log")
    mean = returns.mean(returns.project(terminal(reward))).item()
    assert mean == pytest.approx(reward, abs=1e-4)


@pytest.mark.parametrize("priority", ["loss", "kl"])
@pytest.mark.parametrize("pooled", [False, True])
def test_huge_logits_give_a_finite_loss_and_gradient(priority, pooled):
    returns = Categorical(priority=priority)
    logits = torch.full((1, 1, 51), -1e4)
    logits[..., 3] = 1e4
    logits.requires_grad_()
    loss, error = returns.loss(returns.pool(logits) if pooled else logits, terminal(1.0), None)
    assert loss.item() == pytest.approx(-math.log(1e-12) if pooled else 2e4)
    assert 0 < error.item() <= loss.item()
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_a_perfect_fit_has_no_divergence():
    returns, target = Categorical(priority="kl"), terminal(1.0)
    logits = returns.project(target).clamp(min=1e-30).log()
    loss, error = returns.loss(logits, target, None)
    assert loss.item() == pytest.approx(math.log(2))
    assert 0 <= error.item() < 1e-6


def test_edge_mass_is_that_of_the_two_outer_atoms():
    probabilities = torch.tensor([[[0.1, 0.6, 0.0, 0.3], [0.0, 1.0, 0.0, 0.0]]])
    assert Categorical(4).diagnostics(probabilities)["edge_mass"].item() == pytest.approx(0.2)


def test_a_wide_log_support_starts_with_its_mass_near_zero():
    returns = Categorical(51, -5, 1000, spacing="log")
    mass = (1 + returns.support.abs()) ** -2
    torch.testing.assert_close(returns.decode(returns.initial_logits()), mass / mass.sum())
    assert not Categorical().initial_logits().any()


def test_a_policy_without_a_generator_uses_evenly_spaced_fractions():
    fractions = ImplicitQuantile(samples=3, policy_samples=4).fractions("policy", 2, None)
    assert fractions.tolist() == [[0.125, 0.375, 0.625, 0.875]] * 2
