"""What an update does besides its loss, which is in test_reference.py."""

import pytest
import torch
from torch import nn

from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.bootstrap import Double, Munchausen
from rainbowx.learning.objective import Ensemble, Objective
from rainbowx.learning.returns import Categorical, ImplicitQuantile, Scalar
from tests.learning.building import build_learner, reference_of
from tests.reference.rainbow import Recipe


@torch.no_grad()
def test_the_logged_q_is_the_mean_value_of_the_actions_taken():
    recipe = Recipe(noisy=False)
    learner = build_learner(recipe)
    metrics, reference, batch = learner.update(0.0), reference_of(learner, recipe), learner.batch[0]
    q = reference.q(reference.online.members, batch.obs)
    assert metrics["q"] == pytest.approx(q.gather(1, batch.action[:, None]).mean().item(), abs=1e-6)


def test_batch_norm_learns_once_an_update_from_the_first_states():
    norm = nn.BatchNorm2d(4, momentum=1)
    learner = build_learner(Recipe(), encoder=lambda _: nn.Sequential(norm, nn.AvgPool2d(7)))
    for count in (1, 2, 3):
        learner.update(1e-3)
        assert norm.num_batches_tracked == count
        torch.testing.assert_close(norm.running_mean, (learner.batch.obs[0] / 255).mean((0, 2, 3)))
        assert not norm.training


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_networks_run_in_the_precision_and_the_loss_in_float32(precision):
    learner, dtypes = build_learner(Recipe(), precision=precision), set()
    head = learner.objective.online.network.head
    head.hidden[0].register_forward_hook(lambda _, x, y: dtypes.add(y.dtype))
    head.register_forward_hook(lambda _, x, y: dtypes.add(y.dtype))
    learner.update(0.0)
    assert dtypes == {getattr(torch, precision), torch.float32}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"returns": Scalar()}, "outputs=1 and cosines=None"),
        ({"returns": ImplicitQuantile(cosines=8)}, "cosines=8"),
        ({"bootstrap": Munchausen()}, "hold probabilities"),
        ({"bootstrap": AdvantageLearning(Munchausen(), 0.5)}, "hold probabilities"),
        ({"ensemble": Ensemble("together")}, "not 'together'"),
        ({"ensemble": Ensemble(aggregate="max")}, "and 'max'"),
        ({"ensemble": Ensemble(tasks=[{}, {}])}, "tasks for 2 members"),
        ({"ensemble": Ensemble("joint", [{"task": nn.Identity()}])}, "a loss for each"),
    ],
)
def test_parts_that_do_not_fit_are_refused(change, message):
    network = build_learner(Recipe()).policy.network
    with pytest.raises(ValueError, match=message):
        Objective(network, **{"returns": Categorical(), "bootstrap": Double()} | change)


def test_quantile_fractions_must_be_an_input_of_both_parts_or_of_neither():
    """Both of these kinds have one output for each action."""
    for kind, returns in (("scalar", ImplicitQuantile()), ("implicit", Scalar())):
        network = build_learner(Recipe(returns=kind)).policy.network
        with pytest.raises(ValueError, match="need a network that is built with"):
            Objective(network, returns, Double())


def test_the_diagnostics_of_the_returns_are_logged():
    """A new network spreads its mass almost evenly over the atoms."""
    metrics = build_learner(Recipe(atoms=11, noisy=False)).update(0.0)
    assert metrics["edge_mass"] == pytest.approx(2 / 11, rel=0.25)


def test_a_network_left_in_training_mode_is_recorded_in_evaluation_mode():
    learner = build_learner(Recipe(), encoder=lambda _: nn.Sequential(nn.Dropout()))
    encoders = learner.policy.network.encoders.train()
    learner.work.prepare()
    assert not any(module.training for module in encoders.modules())


def test_updates_in_bfloat16_see_each_step_within_one_autocast_block():
    """Autocast keeps its converted weights until the outermost block ends."""
    inside, outside = (build_learner(Recipe(), precision="bfloat16", graphs=False) for _ in "ab")
    with torch.autocast("cpu", enabled=False):
        metrics = [inside.update(1e-2) for _ in range(3)]
    assert metrics == [outside.update(1e-2) for _ in range(3)]
