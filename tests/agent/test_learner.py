from math import inf, nan, prod

import numpy as np
import pytest
import torch
from torch import nn

from rainbowx import Learner
from rainbowx.agent.learner import DivergedError
from rainbowx.learning import passes, returns
from rainbowx.learning.bootstrap import Munchausen
from rainbowx.learning.objective import Ensemble
from rainbowx.learning.optimizers import Adam, CenteredRmsProp
from rainbowx.nets.encoders import impala_encoder
from tests.learning.building import build_learner, build_replay, weights
from tests.reference.rainbow import Recipe

SMALL = Recipe(side=12, batch_size=4)
OBS = np.zeros((4, 12, 12), np.uint8)


def snapshot(learner):
    return {name: tensor.clone() for name, tensor in learner.state_dict().items()}


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_priorities_return_to_their_own_keys_exactly_lag_updates_late(lag):
    recipe = Recipe(side=12, batch_size=4, members=2)
    learner = build_learner(recipe, lag=lag, priority_offset=0.25)
    twin, generator, made = learner.replay.copy(), torch.Generator().manual_seed(0), []
    for update in range(8):
        metrics = learner.update(0.0)
        outcome = learner.objective(learner.batch, generator)
        made.append(([twin.sample(4, member=member).key for member in range(2)], outcome))
        if update < lag:
            assert metrics is None
        else:
            keys, outcome = made[update - lag]
            assert metrics["loss"] == pytest.approx(outcome.loss.item())
            for member in range(2):
                errors = outcome.errors[member].numpy() + 0.25
                twin.update_priorities(keys[member], errors, member=member)
        for member in range(2):
            ours, expected = (x.priorities(member=member) for x in (learner.replay, twin))
            np.testing.assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize(("lag", "made"), [(0, 4), (3, 0), (3, 2), (3, 5)])
def test_a_state_with_work_in_flight_continues_exactly(lag, made):
    first, unsaved = build_learner(SMALL, lag=lag), build_learner(SMALL, lag=lag)
    for _ in range(made):
        first.update(1e-3)
        unsaved.update(1e-3)
    second = build_learner(SMALL, first.replay.copy(), weights_seed=1, lag=lag)
    second.load_state_dict(snapshot(first))
    second.generator.set_state(first.generator.get_state())
    for _ in range(5):
        assert first.update(1e-3) == second.update(1e-3) == unsaved.update(1e-3)
    torch.testing.assert_close(second.state_dict(), unsaved.state_dict(), rtol=0, atol=0)
    np.testing.assert_array_equal(second.replay.priorities(), unsaved.replay.priorities())


def test_loading_drops_the_work_that_was_in_flight():
    learner = build_learner(SMALL, lag=2)
    fresh = snapshot(learner)
    for _ in range(3):
        learner.update(1e-3)
    learner.load_state_dict(fresh)
    torch.testing.assert_close(learner.state_dict(), fresh, rtol=0, atol=0)
    assert learner.update(1e-3) is None


def test_a_state_saved_under_a_longer_lag_catches_up():
    slow, prompt = build_learner(SMALL, lag=3), build_learner(SMALL, lag=0)
    for _ in range(4):
        slow.update(1e-3)
    prompt.load_state_dict(slow.state_dict())
    prompt.update(1e-3)
    assert len(prompt.state_dict()["pending_keys"]) == 0


@pytest.mark.parametrize(
    ("other", "message"),
    [(Recipe(side=12, hidden=1), "has shape"), (Recipe(side=12, noisy=False), "only one has")],
)
def test_a_state_that_does_not_fit_changes_nothing(other, message):
    learner = build_learner(SMALL)
    before = snapshot(learner)
    with pytest.raises(ValueError, match=message):
        learner.load_state_dict(build_learner(other, weights_seed=1).state_dict())
    torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)


def test_the_target_starts_as_a_copy_and_moves_only_when_told():
    learner = build_learner(SMALL)
    online, target = learner.objective.online, learner.objective.target
    start = weights(online)
    learner.update(0.1)
    assert torch.equal(weights(target), start)
    learner.update_target(0.01)
    torch.testing.assert_close(weights(target), 0.99 * start + 0.01 * weights(online))
    learner.update_target()
    assert torch.equal(weights(target), weights(online))


def test_all_noise_is_fresh_even_just_after_a_target_copy(monkeypatch):
    draws, draw_noise = [], passes.draw_noise
    monkeypatch.setattr(passes, "draw_noise", lambda *a: draws.append(draw_noise(*a)) or draws[-1])
    learner = build_learner(Recipe(side=12, members=2, coupling="shared"), graphs=False)
    for _ in range(3):
        learner.update(1e-3)
        learner.update_target()
    # An update draws once for each online member, and once for each pair of target and batch.
    rows = torch.cat([torch.cat(list(draw.values()), -1).flatten(0, 1) for draw in draws])
    assert len(rows.unique(dim=0)) == len(rows) == 3 * (2 + 4)


class OwnEncoder(nn.Module):
    """With statistics, a frozen layer, an unused one, and two weights that share a gradient."""

    def __init__(self, shape):
        super().__init__()
        self.frozen = nn.Linear(prod(shape), 16).requires_grad_(False)
        self.norm, self.unused = nn.BatchNorm1d(16), nn.Linear(2, 2)
        self.left, self.right = nn.Parameter(torch.eye(16)), nn.Parameter(torch.zeros(16, 16))

    def forward(self, x):
        return self.norm(self.frozen(x.flatten(1))).relu() @ (self.left + self.right)


def test_a_users_encoder_learns_and_its_statistics_follow():
    learner = build_learner(SMALL, encoder=OwnEncoder)
    online, target = (
        model.network.encoders[0].layers
        for model in (learner.objective.online, learner.objective.target)
    )
    for _ in range(3):
        learner.update(1e-2)
        learner.policy(OBS)
    assert (online.norm.num_batches_tracked, target.norm.num_batches_tracked) == (3, 0)
    assert not torch.equal(online.left, target.left)
    for name in ("frozen", "unused"):
        assert torch.equal(getattr(online, name).weight, getattr(target, name).weight)
    learner.update_target()
    torch.testing.assert_close(target.state_dict(), online.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("scope", ["global", "tensor"])
@pytest.mark.parametrize(("optimizer", "gain"), [(Adam, 0.1), (CenteredRmsProp, 0.05)])
def test_a_shared_gradient_is_clipped_once(optimizer, gain, scope, kernels):
    """After one step, the first moment is `gain` times the clipped gradient."""
    settings = {"encoder": OwnEncoder, "kernels": kernels}
    learner = build_learner(SMALL, optimizer=optimizer(clip=1e-3, clip_scope=scope), **settings)
    twin = build_learner(SMALL, **settings)
    learner.update(0.0)
    loss = twin.objective(learner.batch, twin.generator).loss
    loss.backward()
    used = [p for p in twin.optimizer.parameters if p.grad is not None]
    for group in [used] if scope == "global" else used:
        nn.utils.clip_grad_norm_(group, 1e-3)
    ours, theirs = (x.policy.network.encoders[0].layers for x in (learner, twin))
    for name in ("left", "right"):
        moment = learner.optimizer.state[getattr(ours, name)].exp_avg
        expected = gain * getattr(theirs, name).grad
        assert (moment - expected).norm() < 1e-3 * expected.norm()


def test_spectral_norm_advances_in_updates_and_not_in_acting():
    learner = build_learner(SMALL, encoder=lambda shape: impala_encoder(shape, 1, True, 6))
    network = learner.policy.network
    name = next(name for name, _ in network.named_buffers() if name.endswith("._u"))
    before = network.get_buffer(name).clone()
    learner.policy(OBS)
    assert torch.equal(network.get_buffer(name), before)
    learner.update(1e-3)
    assert not torch.equal(network.get_buffer(name), before)


def test_a_loss_that_is_not_finite_stops_it_and_spares_the_priorities():
    recipe = Recipe(side=12, returns="scalar", squared=True)
    replay = build_replay(recipe)
    replay.add(OBS, 0, 1e30, OBS, True, False)
    learner = build_learner(recipe, replay, lag=1)
    learner.update(1e-3)
    with pytest.raises(DivergedError, match="not finite at update 1 "):
        learner.update(1e-3)
    assert replay.priorities().tolist() == [1]


@pytest.mark.parametrize("action", [-1, 3])
def test_an_action_that_the_network_lacks_is_refused(action):
    learner = build_learner(SMALL, build_replay(SMALL))
    assert not learner.ready
    learner.replay.add(OBS, action, 0, OBS, True, False)
    assert learner.ready
    with pytest.raises(ValueError, match="outside the network's 0 to 2"):
        learner.update(1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"lag": -1}, "lag is -1"),
        ({"priority_offset": nan}, "priority_offset is nan"),
        ({"bootstrap": Munchausen()}, "hold probabilities"),
        ({"ensemble": Ensemble("jiont")}, "not 'jiont'"),
        ({"ensemble": Ensemble(tasks=[{}, {}])}, "tasks for 2 members"),
        ({"ensemble": Ensemble("joint", [{"task": nn.Identity()}])}, "belong to members"),
        ({"device": "gpu"}, "not 'gpu'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"returns": returns.Scalar()}, "outputs=1 and cosines=None"),
        ({"returns": returns.ImplicitQuantile()}, "outputs=1 and cosines=64"),
        ({"replay": build_replay(Recipe(side=13))}, "holds stacks of"),
        ({"replay": build_replay(Recipe(side=12, members=2))}, "members=2"),
    ],
)
def test_parts_that_do_not_fit_are_refused(settings, message):
    good = build_learner(SMALL)
    parts = {"returns": good.policy.returns, "replay": good.replay, "device": "cpu"}
    with pytest.raises(ValueError, match=message):
        Learner(good.policy.network, **parts | settings)


@pytest.mark.parametrize("rate", [-1e-3, nan, inf])
def test_a_bad_rate_is_refused_before_it_does_harm(rate):
    learner = build_learner(SMALL)
    before = snapshot(learner)
    for call in (learner.update, learner.update_target):
        with pytest.raises(ValueError, match="rate is"):
            call(rate)
    torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)


def test_the_target_cannot_overshoot():
    with pytest.raises(ValueError, match="from 0 to 1"):
        build_learner(SMALL).update_target(1.5)


def test_a_gradient_that_is_not_finite_stops_it_though_the_loss_is():
    learner = build_learner(SMALL)
    learner.policy.network.head.output[0].bias.register_hook(lambda gradient: gradient * nan)
    with pytest.raises(DivergedError, match=r"loss \d.*gradient norm nan"):
        learner.update(1e-3)


def test_a_networks_state_is_not_taken_for_a_learners():
    learner = build_learner(SMALL)
    with pytest.raises(ValueError, match="not a learner's: it has no updates"):
        learner.load_state_dict(learner.objective.state_dict())


def test_it_is_ready_only_when_every_member_can_draw():
    recipe = Recipe(side=12, members=2)
    learner = build_learner(recipe, build_replay(recipe, member_probability=1e-9))
    learner.replay.add(OBS, 0, 0, OBS, True, False)
    assert sorted(map(learner.replay.sampleable, range(2))) == [0, 1]
    assert not learner.ready


def test_priorities_are_written_at_any_alpha_above_zero():
    learner = build_learner(Recipe(side=12, alpha=0.01))
    learner.update(1e-3)
    assert (learner.replay.priorities(learner.batch.key[0]) > 1).all()
