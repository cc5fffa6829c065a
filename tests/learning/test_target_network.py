from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from rainbowx.learning.target_network import TargetUpdate, frozen_copy
from rainbowx.nets.encoders import mlp_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network


def model():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Sequential(nn.LeakyReLU(0.1)))


@pytest.mark.parametrize("tau", [0, 0.25, 1])
def test_weights_move_a_fraction_of_the_way_and_buffers_are_copied(tau):
    online, target = model(), frozen_copy(model())
    online(torch.randn(5, 3))
    before = deepcopy(target)
    TargetUpdate(target, online)(tau)
    for name, weight in online.named_parameters():
        expected = tau * weight + (1 - tau) * before.get_parameter(name)
        torch.testing.assert_close(target.get_parameter(name), expected)
    torch.testing.assert_close(list(target.buffers()), list(online.buffers()))


def test_a_copy_is_frozen_and_shares_only_the_input_layer():
    online = Network((1, 3), 2, partial(mlp_encoder, layers=[4]), HeadShape(4), 1)
    target = frozen_copy(online)
    assert set(target.modules()) & set(online.modules()) == {online.input}
    assert not any(weight.requires_grad for weight in target.parameters())
    assert all(weight.requires_grad for weight in online.parameters())


def test_a_pruned_layer_can_be_copied():
    online, x = prune.l1_unstructured(nn.Linear(3, 4), "weight", 0.5), torch.randn(2, 3)
    torch.testing.assert_close(frozen_copy(online)(x), online(x))


@pytest.mark.parametrize("layer", [nn.Tanh(), nn.LeakyReLU(0.5), nn.Linear(4, 2)], ids=str)
def test_a_replaced_layer_is_copied_whole_and_the_others_stay(layer):
    online, target, x = model().eval(), frozen_copy(model()).eval(), torch.randn(20, 3)
    online[2][0], kept = layer, target[0]
    TargetUpdate(target, online)(1)
    torch.testing.assert_close(target(x), online(x))
    assert target[0] is kept
    assert target[2][0] is not layer


def test_a_layer_that_is_taken_out_leaves_the_target_too():
    online, target, x = model().eval(), frozen_copy(model()).eval(), torch.randn(20, 3)
    del online[2][0]
    TargetUpdate(target, online)(1)
    torch.testing.assert_close(target(x), online(x))


def test_layers_that_have_come_to_share_a_weight_are_both_followed():
    online = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    target = frozen_copy(online)
    online[1].weight = online[0].weight
    TargetUpdate(target, online)(1)
    torch.testing.assert_close(target.state_dict(), online.state_dict())
