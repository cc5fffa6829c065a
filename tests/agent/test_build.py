import numpy as np
import pytest
import torch

from rainbowx.agent.build import build_policy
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
