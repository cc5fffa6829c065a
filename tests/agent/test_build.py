from operator import attrgetter

import numpy as np
import pytest
import torch

from rainbowx.agent.build import build_learner, build_policy, build_replay
from rainbowx.agent.graph_check import fill_with_noise
from rainbowx.config.loading import resolve
from rainbowx.device.backends import Backend
from rainbowx.envs.interface import ObservationSpec
from rainbowx.envs.pool import EnvPool
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.bootstrap import Double, Greedy
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam
from rainbowx.nets.linear import Linear
from rainbowx.train.loop import Loop


def new_loop(preset, *settings):
    config, _ = resolve([preset, "smoke"], [("env.game", "pong"), *settings])
    with EnvPool(config.env.settings(), config.env.count, config.seed) as envs:
        return Loop(config, envs, Backend())


@pytest.mark.parametrize("dueling", ["shared", "none"])
def test_values_on_a_lopsided_log_support_start_near_zero(dueling):
    policy = new_loop("fast", ("network.dueling", dueling)).policy
    assert policy.returns.support.mean() > 4
    assert np.abs(policy.values(np.zeros((4, 84, 84), np.uint8))).max() < 0.5


def test_decay_and_advantage_learning_are_built_only_when_set():
    fast, der = new_loop("fast").learner, new_loop("der").learner
    assert (type(fast.optimizer), type(fast.objective.bootstrap)) == (Decaying, AdvantageLearning)
    assert (type(der.optimizer), type(der.objective.bootstrap)) == (Adam, Double)


def test_taking_out_double_q_keeps_advantage_learning():
    bootstrap = new_loop("fast", ("bootstrap", "greedy")).learner.objective.bootstrap
    assert (type(bootstrap.rule), bootstrap.alpha) == (Greedy, 0.5)


def first_network(*settings):
    config, _ = resolve(["dqn"], [("env.game", "pong"), *settings])
    torch.manual_seed(0)
    return build_policy(config, ObservationSpec(4, (84, 84), np.dtype(np.uint8), 6, True)).network


def test_dqn_starts_from_xavier_weights():
    layers = [m for m in first_network().modules() if isinstance(m, torch.nn.Conv2d | Linear)]
    assert len(layers) == 5
    for layer in layers:
        weight = layer.weight.detach().squeeze(0)
        expected = torch.nn.init.xavier_uniform_(torch.empty(weight.shape))
        torch.testing.assert_close(weight.abs().max(), expected.abs().max(), rtol=0.01, atol=0)
        torch.testing.assert_close(weight.std(), expected.std(), rtol=0.05, atol=0)
        assert not layer.bias.any()


def test_xavier_weights_keep_the_output_gain():
    full, tenth = (first_network(("network.output_gain", gain)).head for gain in (1, 0.1))
    torch.testing.assert_close(tenth.output[0].weight, full.output[0].weight / 10)


def flat_encoder(shape):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(np.prod(shape), 2))


def test_xavier_weights_leave_a_users_encoder_alone():
    own = ("network.encoder", f"{__name__}:flat_encoder")
    xavier, fan_in = first_network(own), first_network(own, ("network.init", "fan_in"))
    torch.testing.assert_close(xavier.encoders.state_dict(), fan_in.encoders.state_dict())
    assert fan_in.head.hidden[0].bias.any() and not xavier.head.hidden[0].bias.any()


def test_xavier_weights_leave_spectral_norm_its_scale():
    impala = ("network.encoder", "impala")
    xavier, fan_in = first_network(impala), first_network(impala, ("network.init", "fan_in"))
    scaled, plain = (network.encoders[0].layers[2].first for network in (xavier, fan_in))
    assert torch.equal(scaled.weight, plain.weight) and not scaled.bias.any()


def learner_of(settings, dtype=np.uint8):
    config, _ = resolve(["der", "smoke"], [("env.game", "pong"), *settings.items()])
    spec = ObservationSpec(2, (25, 25), np.dtype(dtype), 3, image=True)
    return build_learner(config, build_policy(config, spec), build_replay(config, spec), Backend())


PLACES = {
    "learning.gamma": (0.75, "replay.gamma"),
    "learning.lag": (5, "lag"),
    "learning.advantage": (0.3, "objective.bootstrap.alpha"),
    "replay.capacity": (700, "replay.capacity"),
    "replay.n_step": (7, "replay.n_step"),
    "replay.alpha": (0.25, "replay.alpha"),
    "replay.priority_offset": (0.125, "priority_offset"),
    "optimizer.weight_decay": (0.1, "optimizer.weight_decay"),
    "optimizer.sigma_decay": (0.2, "optimizer.sigma_decay"),
    "optimizer.clip": (3.0, "optimizer.clip"),
    "network.hidden": (24, "policy.network.head_shape.hidden"),
    "network.dueling": ("shared", "policy.network.head_shape.dueling"),
    "network.sigma": (0.35, "policy.network.head_shape.sigma"),
    "network.layer_norm": (True, "policy.network.head_shape.layer_norm"),
    "network.input_scale": (0.0625, "policy.network.input.scale"),
    "returns.v_max": (4.0, "objective.returns.v_max"),
    "ensemble.members": (2, "replay.members"),
    "ensemble.member_probability": (0.5, "replay.member_probability"),
    "ensemble.coupling": ("own", "objective.coupling"),
    "ensemble.aggregate": ("mean", "objective.aggregate"),
    "precision": ("bfloat16", "work.precision"),
    "kernels": (False, "policy.use_kernels"),
}
"""For each setting, a value that no other has, and the learner's attribute that must hold it."""


def test_each_setting_reaches_its_part():
    settings = {key: value for key, (value, _) in PLACES.items()}
    learner = learner_of(settings | {"learning.batch_size": 6})
    assert {key: attrgetter(place)(learner) for key, (_, place) in PLACES.items()} == settings
    assert learner.batch.action.shape == (2, 6)


@pytest.mark.parametrize(
    ("target", "separate"),
    [
        ({"kind": "copy", "period": 1, "unit": "updates"}, False),
        ({"kind": "copy", "period": 1, "unit": "steps"}, True),
        ({"kind": "copy", "period": 2, "unit": "updates"}, True),
        ("polyak", True),
        ("none", False),
    ],
)
def test_there_is_a_target_network_only_if_it_can_differ(target, separate):
    objective = learner_of({"target": target, "bootstrap": "greedy"}).objective
    assert (objective.target is not objective.online) == separate


@pytest.mark.parametrize("scaled", [True, False])
def test_another_discount_has_the_agents_support_or_one_scaled_to_it(scaled):
    task = {"kind": "discount", "gamma": 0.8, "scale_support": scaled}
    support = {"returns.v_min": -3, "returns.v_max": 7, "returns.spacing": "log"}
    objective = learner_of(support | {"ensemble.tasks": [[task]]}).objective
    (built,) = objective.online.tasks
    expected = torch.linspace(-0.5, 0.5, 51) if scaled else objective.returns.support
    assert built.gamma == 0.8
    torch.testing.assert_close(built.returns.support, expected)


def test_two_tasks_of_one_kind_both_count():
    objective = learner_of({"ensemble.tasks": ["dsc-0.5+dsc-0.9"]}).objective
    assert [task.gamma for task in objective.online.tasks] == [0.5, 0.9]
    assert objective.task_names == [["discount", "discount_1"]]


def test_augmentations_keep_their_order_and_their_settings():
    sections = [{"kind": "intensity", "scale": 0.2}, {"kind": "shift", "pixels": 3}]
    intensity, shift = learner_of({"augmentation": sections}).objective.augmentations
    assert (intensity.scale, shift.pixels) == (0.2, 3)


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1 / 255), (np.float32, 1)])
def test_only_images_of_bytes_are_scaled_by_default(dtype, scale):
    assert learner_of({}, dtype).policy.network.input.scale == scale


def test_centring_the_input_gives_it_no_gain():
    layer = learner_of({"network.centered": True}).policy.network.input
    assert layer.center is not None and layer.gain is None


def test_the_seed_decides_the_noise_and_the_batches():
    def draws(seed):
        learner = learner_of({"seed": seed})
        fill_with_noise(learner.replay, actions=3)
        return learner.generator.initial_seed(), learner.replay.sample(16).key.tolist()

    assert draws(1) == draws(1)
    assert all(first != second for first, second in zip(draws(1), draws(2), strict=True))
