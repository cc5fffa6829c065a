"""The learner against the reference, on the same batches and the same noise.

The reference always computes in float64, and first moves its biases clear of every kink. No result
then depends on how a CPU rounds.
"""

from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from rainbowx import _kernels, kernels
from rainbowx.nets.encoders import NATURE
from tests.kernels.comparing import launches
from tests.learning.building import (
    as_reference,
    build_learner,
    copy_weights,
    draw_batches,
    reference_of,
)
from tests.reference.kinks import avoid_kinks
from tests.reference.rainbow import Random, Recipe

# A hidden layer this wide for its batch gives Adam its gradient as factors.
WIDE = Recipe(side=52, hidden=64, batch_size=8)
RAINBOWS = {
    "rainbow": Recipe(side=84, convolutions=NATURE, hidden=64, actions=6, batch_size=6),
    "no double": Recipe(bootstrap="greedy"),
    "no dueling": Recipe(dueling="none"),
    "no priorities": Recipe(alpha=0),
    "no n-step": Recipe(n_step=1),
    "no distribution": Recipe(returns="scalar", priority="error"),
    "no noise": Recipe(noisy=False),
    "fast, clipped": replace(WIDE, dueling="shared", layer_norm=True, centered=True, clip=0.1),
    "ensemble, clipped": replace(
        WIDE, members=2, coupling="shared", tasks=(("id",), ("cr",)), clip=0.1
    ),
}
KINDS = {
    "huber": Recipe(returns="scalar", priority="error"),
    "squared": Recipe(returns="scalar", squared=True),
    "categorical": Recipe(),
    "categorical, kl, narrow": Recipe(priority="kl", atoms=11, reach=1.5),
    "quantile": Recipe(returns="quantile"),
    "quantile, kappa 0": Recipe(returns="quantile", kappa=0, priority="error"),
    "implicit": Recipe(returns="implicit", priority="error"),
    "implicit, kappa 0.5": Recipe(returns="implicit", kappa=0.5),
}
RULES = {
    "greedy": {"bootstrap": "greedy"},
    "no target": {"bootstrap": "greedy", "target_network": False},
    "double": {"bootstrap": "double"},
    "munchausen": {"bootstrap": "munchausen"},
    "online bonus": {"bootstrap": "munchausen", "bonus_from": "online"},
}
OBJECTIVES = {
    f"{kind} - {rule}": replace(recipe, **changes)
    for kind, recipe in KINDS.items()
    for rule, changes in RULES.items()
    if (recipe.returns, changes["bootstrap"]) != ("categorical", "munchausen")
}
OBJECTIVES |= {
    f"{coupling} - {kind} - {rule}": replace(
        KINDS[kind], members=3, coupling=coupling, **RULES[rule]
    )
    for coupling in ("own", "shared", "joint")
    for kind, rule in [
        ("categorical", "double"),
        ("categorical", "greedy"),
        ("huber", "munchausen"),
        ("quantile", "double"),
    ]
}
OBJECTIVES |= {
    f"{coupling} - implicit": Recipe(returns="implicit", members=2, coupling=coupling)
    for coupling in ("own", "joint")
}
OBJECTIVES |= {
    "advantage": Recipe(advantage=0.5),
    "advantage - huber - greedy": replace(KINDS["huber"], bootstrap="greedy", advantage=0.9),
    "advantage - joint": Recipe(members=2, coupling="joint", advantage=0.5),
}
TASK_NAMES = ("id", "cr", "ci", "ci-l", "mc", "lns", "dsc-0.9", "dsc-0")
OBJECTIVES |= {
    f"task {name}": Recipe(members=2, coupling="shared", tasks=((), (name,))) for name in TASK_NAMES
}
OBJECTIVES |= {
    "renault": Recipe(
        members=5, coupling="shared", tasks=(("id",), ("cr",), ("ci",), ("lns",), ("mc",))
    ),
    "one noisy network": Recipe(target_network=False),
    "one plain network": Recipe(target_network=False, noisy=False),
    "one plain ensemble": Recipe(target_network=False, noisy=False, members=2, coupling="joint"),
    "one shared ensemble": Recipe(target_network=False, noisy=False, members=2, coupling="shared"),
    "one implicit network": Recipe(target_network=False, noisy=False, returns="implicit"),
    "mean of tasks": Recipe(members=3, tasks=(TASK_NAMES, ("mc", "dsc-0.9")), aggregate="mean"),
    "tasks of one plain member": Recipe(noisy=False, dueling="none", n_step=1, tasks=(TASK_NAMES,)),
}


class Way(NamedTuple):
    """How the product computes, and the relative errors that its rounding explains."""

    dtype: torch.dtype
    use_kernels: bool
    loss_tolerance: float
    gradient_tolerance: float


FLOAT64 = Way(torch.float64, False, 1e-11, 1e-10)
FLOAT32 = Way(torch.float32, False, 1e-5, 2e-4)
KERNELS = Way(torch.float32, True, 1e-5, 2e-4)
both_ways = pytest.mark.parametrize("way", [FLOAT64, KERNELS], ids=["float64", "kernels"])


@both_ways
@pytest.mark.parametrize("name", [*OBJECTIVES, *RAINBOWS])
def test_loss_errors_and_gradients(name, way):
    check_one_update((OBJECTIVES | RAINBOWS)[name], way)


@pytest.mark.parametrize("name", [*RAINBOWS, "mean of tasks", "implicit - munchausen"])
def test_float32_without_kernels(name):
    check_one_update((OBJECTIVES | RAINBOWS)[name], FLOAT32)


@pytest.mark.parametrize("name", ["fast, clipped", "mean of tasks", "implicit - munchausen"])
def test_an_objective_can_be_converted_to_float64(name):
    """Its constants and its noise keep their float32 rounding."""
    check_one_update((OBJECTIVES | RAINBOWS)[name], Way(torch.float32, False, 1e-6, 1e-5), True)


@both_ways
@pytest.mark.parametrize(
    ("recipe", "change"),
    [
        (Recipe(), {"bootstrap": "greedy"}),
        (Recipe(advantage=0.5), {"advantage": 0}),
        (KINDS["huber"], {"bootstrap": "greedy"}),
        (OBJECTIVES["huber - munchausen"], {"bonus_from": "online"}),
        (OBJECTIVES["huber - munchausen"], {"bonus_floor": -1}),
        (Recipe(members=2, coupling="shared", noisy=False), {"coupling": "own"}),
    ],
)
def test_the_comparison_tells_near_relatives_apart(recipe, change, way):
    with pytest.raises(AssertionError, match="not close"):
        check_one_update(recipe, way, change=change)


@both_ways
@pytest.mark.parametrize("name", RAINBOWS)
def test_twenty_updates(name, way, monkeypatch):
    """Each side draws from its own replay and keeps its own moments.

    Rounding must not build up until it crosses a kink or changes a draw. So every update starts
    from the reference's weights and priorities.
    """
    spies = {
        name: Mock(wraps=getattr(_kernels, name)) for name in ("adam", "linear_input_gradient")
    }
    for kernel, spy in spies.items():
        monkeypatch.setattr(_kernels, kernel, spy)
    recipe, rate = RAINBOWS[name], 2**-12
    with default_dtype(way.dtype):
        learner = build_learner(recipe, seed=5, kernels=way.use_kernels)
    with default_dtype(torch.float64):
        reference = reference_of(learner, recipe, rate)
    replay, random = learner.replay.copy(), Random(5, way.dtype)
    # Metrics, priorities and the divisor of a clipped gradient are float32 in any case.
    tolerance, gradient_tolerance = max(way.loss_tolerance, 3e-7), max(way.gradient_tolerance, 3e-7)

    for update in range(20):
        beta = 0.4 + 0.03 * update
        with default_dtype(torch.float64):
            batches = draw_batches(replay, recipe.batch_size, beta)
            loss, errors = loss_clear_of_kinks(reference, batches, random)
        copy_weights(reference, learner)
        start = deepcopy(reference.online.state_dict())
        norm = reference.step(loss)
        with default_dtype(way.dtype):
            metrics = learner.update(rate, beta)

        assert metrics["loss"] == pytest.approx(loss.item(), rel=tolerance)
        assert metrics["grad_norm"] == pytest.approx(norm, rel=10 * tolerance)
        assert (norm > recipe.clip) == (recipe.clip < 1)
        check_step(learner, reference, start, gradient_tolerance)
        for member, batch in enumerate(batches):
            feedback = batch.key.numpy(), errors[member].numpy()
            replay.update_priorities(*feedback, member=member)
            actual, expected = (r.priorities(member=member) for r in (learner.replay, replay))
            np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=10 * tolerance)
            learner.replay.update_priorities(*feedback, member=member)
        for parameter in reference.online.parameters():
            parameter.data = parameter.data.to(way.dtype).double()
        if update % 7 == 6:
            learner.update_target()
            reference.copy_target()
        target = as_reference(learner.objective.target.named_parameters())
        assert_close(target, reference.target.state_dict(), tolerance)

    assert "replayed from a tape" in learner.describe()
    assert spies["adam"].call_count == (20 if way.use_kernels else 0)
    if way.use_kernels and recipe.noisy:
        assert skips_zeros(call.args for call in spies["linear_input_gradient"].call_args_list)
        factored = spies["adam"].call_args.args[2]
        assert bool(factored) == (recipe.hidden == WIDE.hidden)


def check_one_update(recipe, way, converts=False, change=None):
    with default_dtype(way.dtype):
        learner = build_learner(recipe)
        scramble(learner)
    objective, replay = learner.objective, learner.replay
    if converts:
        objective.double()
    with default_dtype(torch.float64):
        reference = reference_of(learner, replace(recipe, **change or {}))
        batches = draw_batches(replay.copy(), recipe.batch_size, beta=0.7)
        expected, expected_errors = loss_clear_of_kinks(reference, batches, Random(1, way.dtype))
    expected.backward()
    copy_weights(reference, learner)

    names, parameters = zip(*objective.online.named_parameters(), strict=True)
    batch = batch_of(learner, beta=0.7)
    accelerated = kernels.accelerate(*[objective] * way.use_kernels, built_in=True)
    with default_dtype(way.dtype), accelerated, launches() as calls:
        loss, errors, _ = objective(batch, torch.Generator().manual_seed(1))
        gradients = dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))

    tolerance, gradient_tolerance = way.loss_tolerance, way.gradient_tolerance
    if any({"ci", "ci-l", "mc"} & set(names) for names in recipe.tasks):
        # These tasks measure the change between frames in float32.
        tolerance, gradient_tolerance = max(tolerance, 1e-6), max(gradient_tolerance, 1e-5)
    torch.testing.assert_close(loss.double(), expected, rtol=tolerance, atol=tolerance / 10)
    torch.testing.assert_close(
        errors.double(), expected_errors, rtol=10 * way.loss_tolerance, atol=way.loss_tolerance
    )
    expected_gradients = {name: p.grad for name, p in reference.online.named_parameters()}
    assert_close(as_reference(gradients), expected_gradients, gradient_tolerance)
    if way.use_kernels:
        assert {"forward", "backward", "linear"} <= calls.keys()
        # A small layer without noise leaves the gradient of its input to PyTorch.
        assert not recipe.noisy or skips_zeros(calls["linear_input_gradient"])
        assert ("layer_norm" in calls) == recipe.layer_norm
        assert ("quantile_loss" in calls) == (recipe.returns in ("quantile", "implicit"))
    else:
        assert not calls


def check_step(learner, reference, start, tolerance):
    """Adam's moments agree, and so do the changes in the weights since `start`."""
    parameters = dict(learner.objective.online.named_parameters())
    expected = dict(reference.online.named_parameters())
    for moment in ("exp_avg", "exp_avg_sq"):
        moments = {n: getattr(learner.optimizer.state[p], moment) for n, p in parameters.items()}
        expected_moments = {n: reference.optimizer.state[p][moment] for n, p in expected.items()}
        assert_close(as_reference(moments), expected_moments, tolerance)
    for name, weight in as_reference(parameters).items():
        step = expected[name] - start[name]
        rounding = torch.finfo(weight.dtype).eps * weight.norm()
        assert (weight - expected[name]).norm() <= 5 * tolerance * step.norm() + rounding, name


def assert_close(actual, expected, tolerance):
    """Tensor by tensor, in proportion to the size of each."""
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (actual[name] - tensor).norm() <= tolerance * (tensor.norm() + 5e-4), name


def skips_zeros(input_gradient_calls):
    return any(only_nonzero for *_, only_nonzero, _ in input_gradient_calls)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@torch.no_grad()
def scramble(learner):
    """New networks give all states one best action, and a new replay gives them one weight."""
    for name, parameter in learner.objective.named_parameters():
        if "norms" in name:
            parameter += 0.2 * torch.randn(parameter.shape)
        elif name.endswith(".weight"):
            inputs = parameter[0].numel() if parameter.dim() == 4 else parameter.shape[-1]
            parameter.normal_(std=(2 / inputs) ** 0.5)
        elif name.endswith("_sigma"):
            parameter *= 2 * torch.rand(parameter.shape)
    rng, keys = np.random.default_rng(0), np.arange(len(learner.replay))
    for member in range(learner.replay.members):
        learner.replay.update_priorities(keys, rng.uniform(0.5, 4, len(keys)), member=member)


def batch_of(learner, beta):
    """The batch that the learner's next update would draw."""
    arrays = {
        name: tensor.numpy() for name, tensor in vars(learner.batch).items() if tensor is not None
    }
    learner.source.fill(replace(learner.batch, **arrays), beta)
    return learner.batch


def loss_clear_of_kinks(reference, batches, random):
    """The reference's loss and errors. `random` advances as it would in one update."""
    state = random.generator.get_state()

    def loss():
        random.generator.set_state(state)
        if not reference.recipe.target_network:
            reference.copy_target()
        return reference.loss(batches, random)

    return avoid_kinks([reference.online, reference.target], loss)
