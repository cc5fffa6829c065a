"""The learner against plain PyTorch, on the same batches and the same noise."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from rainbowx import kernels
from rainbowx.nets.encoders import NATURE
from tests.learning.building import as_reference, build_learner, draw_batches, reference_of
from tests.reference.rainbow import Recipe

RAINBOWS = {
    "rainbow": Recipe(side=84, convolutions=NATURE, hidden=64, actions=6, batch_size=6),
    "no double": Recipe(bootstrap="greedy"),
    "no dueling": Recipe(dueling="none"),
    "no priorities": Recipe(alpha=0),
    "no n-step": Recipe(n_step=1),
    "no distribution": Recipe(returns="scalar", priority="error"),
    "no noise": Recipe(noisy=False),
    "fast, clipped": Recipe(dueling="shared", layer_norm=True, centered=True, clip=0.1),
    "ensemble, clipped": Recipe(members=2, coupling="shared", tasks=(("id",), ("cr",)), clip=0.1),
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
    "mean of tasks": Recipe(members=3, tasks=(TASK_NAMES, ("mc", "dsc-0.9")), aggregate="mean"),
    "tasks of one plain member": Recipe(noisy=False, dueling="none", n_step=1, tasks=(TASK_NAMES,)),
}


@pytest.fixture(params=[True, False], ids=["kernels", "portable"], autouse=True)
def either_path(request):
    with kernels.use(request.param):
        yield


def assert_close(ours, theirs, tolerance):
    """Tensor by tensor, in proportion to the size of each."""
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert (ours[name] - expected).norm() <= tolerance * expected.norm() + 1e-7, name


def check_from_some_start(check, recipe):
    """A wrong formula fails from every start.

    A right one can fail from a few: an input within rounding of zero may pass a ReLU on one side
    only. Which starts those are depends on the CPU, and allowing for them would hide real errors.
    """
    for weights_seed in range(2):
        with suppress(AssertionError):
            return check(recipe, weights_seed)
    return check(recipe, 2)


@pytest.mark.parametrize("name", [*OBJECTIVES, *RAINBOWS])
def test_loss_errors_and_gradients(name):
    check_from_some_start(check_one_update, (OBJECTIVES | RAINBOWS)[name])


@pytest.mark.parametrize("name", RAINBOWS)
def test_twenty_updates(name):
    check_from_some_start(check_twenty_updates, RAINBOWS[name])


@pytest.mark.parametrize(
    ("ours", "change"),
    [
        (Recipe(), {"bootstrap": "greedy"}),
        (Recipe(advantage=0.5), {"advantage": 0}),
        (KINDS["huber"], {"bootstrap": "greedy"}),
        (OBJECTIVES["huber - munchausen"], {"bonus_from": "online"}),
        (OBJECTIVES["huber - munchausen"], {"bonus_floor": -1}),
        (Recipe(members=2, coupling="shared", noisy=False), {"coupling": "own"}),
    ],
)
def test_the_comparison_tells_near_relatives_apart(ours, change):
    with pytest.raises(AssertionError):
        check_from_some_start(partial(check_one_update, change=change), ours)


@torch.no_grad()
def scramble(objective):
    """New networks give all states one best action, which would hide who chose it."""
    for name, parameter in objective.named_parameters():
        if name.endswith(".weight") and "norms" not in name:
            inputs = parameter[0].numel() if parameter.dim() == 4 else parameter.shape[-1]
            parameter.normal_(std=(2 / inputs) ** 0.5)


def check_one_update(recipe, weights_seed, change=None):
    learner = build_learner(recipe, weights_seed=weights_seed)
    scramble(learner.objective)
    # This makes the priorities, and so the importance weights, uneven.
    learner.update(1e-3)
    batches = draw_batches(learner.replay.copy(), recipe.batch_size, beta=0.7)
    learner.update(0.0, beta=0.7)
    reference = reference_of(learner, replace(recipe, **change or {}))
    online = learner.objective.online

    loss, errors, _ = learner.objective(learner.batch, torch.Generator().manual_seed(1))
    expected, expected_errors = reference.loss(batches, torch.Generator().manual_seed(1))
    names, parameters = zip(*online.named_parameters(), strict=True)
    gradients = dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))
    expected.backward()

    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(errors, expected_errors, rtol=1e-4, atol=1e-5)
    theirs = {name: parameter.grad for name, parameter in reference.online.named_parameters()}
    assert_close(as_reference(gradients), theirs, 2e-4)


def check_twenty_updates(recipe, weights_seed):
    """Each side draws from a replay of its own, under its own priorities."""
    learner, rate = build_learner(recipe, weights_seed=weights_seed, seed=5), 2e-4
    reference, replay = reference_of(learner, recipe, rate), learner.replay.copy()
    generator = torch.Generator().manual_seed(5)
    start = {name: value.clone() for name, value in reference.online.state_dict().items()}

    for update in range(20):
        beta = 0.4 + 0.03 * update
        metrics = learner.update(rate, beta)
        batches = draw_batches(replay, recipe.batch_size, beta)
        loss, norm, errors = reference.update(batches, generator)
        for member, batch in enumerate(batches):
            replay.update_priorities(batch.key.numpy(), errors[member].numpy(), member=member)
            ours, theirs = (own.priorities(member=member) for own in (learner.replay, replay))
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        assert metrics["loss"] == pytest.approx(loss, rel=1e-4)
        assert metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
        assert (norm > recipe.clip) == (recipe.clip < 1)
        if update % 7 == 6:
            learner.update_target()
            reference.copy_target()

    for side in ("online", "target"):
        ours = as_reference(getattr(learner.objective, side).named_parameters())
        theirs = getattr(reference, side).state_dict()
        moved = ({name: own[name] - start[name] for name in start} for own in (ours, theirs))
        assert_close(*moved, 1e-3)
