from copy import deepcopy

import pytest
import torch
from torch import nn

from rainbowx import kernels
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam
from rainbowx.nets.encoders import conv_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("given_gradients", [True, False])
def test_weights_and_sigma_shrink_once_a_step_and_nothing_else_does(use_kernels, given_gradients):
    torch.manual_seed(0)
    head = HeadShape(16, "shared", 0.5, layer_norm=True)
    ours = Network((4, 12, 12), 3, lambda shape: conv_encoder(shape, [(16, 4, 4)]), head, 5)
    theirs = deepcopy(ours)
    optimizer = Decaying(Adam(0.01, clip=None), ours, weight_decay=2, sigma_decay=30)
    optimizer.attach(list(ours.parameters()))
    reference = torch.optim.Adam(theirs.parameters(), eps=0.01)
    obs = torch.randint(256, (8, 4, 12, 12), dtype=torch.uint8)

    for rate in (1e-2, 3e-3, 1e-3):
        noise = draw_noise(ours.head.layers, 1, torch.default_generator)
        with kernels.use(use_kernels), kernels.accelerate(ours, optimizer, built_in=True):
            loss = ours(obs, noise).square().mean()
            if given_gradients:
                optimizer.step(optimizer.gradients(loss), torch.tensor(rate))
            else:
                optimizer.minimize(loss, torch.tensor(rate))
        reference.param_groups[0]["lr"] = rate
        reference.zero_grad()
        same_noise = dict(zip(theirs.head.layers, noise.values(), strict=True))
        theirs(obs, same_noise).square().mean().backward()
        reference.step()
        with torch.no_grad():
            theirs.encoders[0].layers[0].weight *= 1 - 2 * rate
            for layer in theirs.head.layers:
                layer.weight *= 1 - 2 * rate
                layer.weight_sigma *= 1 - 30 * rate
                layer.bias_sigma *= 1 - 30 * rate
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert [moments.step for moments in optimizer.state.values()] == [3] * len(reference.state)


def decayed(layers, decay):
    """The weights after a step without any gradient."""
    optimizer = Decaying(Adam(), layers, weight_decay=decay)
    optimizer.attach(list(layers.parameters()))
    optimizer.step([torch.zeros_like(p) for p in optimizer.parameters], torch.tensor(0.1))
    return [layer.weight for layer in layers]


def test_a_frozen_weight_does_not_decay():
    layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False))
    trained, frozen = (layer.weight.clone() for layer in layers)
    torch.testing.assert_close(decayed(layers, 5), [trained / 2, frozen])


def test_a_strong_decay_stops_at_zero():
    assert not decayed(nn.Sequential(nn.Linear(2, 2)), 30)[0].any()


def test_a_setting_of_the_optimiser_can_be_changed_on_the_wrapper():
    optimizer = Decaying(Adam(clip=1), nn.Identity())
    optimizer.clip = 2
    assert optimizer.optimizer.clip == optimizer.clip == 2


def test_a_norm_over_several_axes_does_not_decay():
    network = nn.Sequential(nn.Conv2d(1, 2, 1), nn.LayerNorm([2, 3, 3]), nn.RMSNorm([3, 3]))
    nn.init.ones_(network[1].bias)
    before = deepcopy(network.state_dict())
    optimizer = Decaying(Adam(), network, weight_decay=0.5)
    optimizer.attach(list(network.parameters()))
    optimizer.step(list(map(torch.zeros_like, network.parameters())), torch.tensor(1.0))
    torch.testing.assert_close(network.state_dict(), before | {"0.weight": before["0.weight"] / 2})
