"""Sizes, initial weights and single layers. Whole networks are in learning/test_reference.py."""

from functools import partial
from math import sqrt

import pytest
import torch
from torch import nn
from torch.nn import functional

from rainbowx.errors import InputError
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE, conv_encoder, impala_encoder, mlp_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.inputs import InputLayer
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Activations, Network

STACK = (4, 84, 84)
IMPALA = partial(impala_encoder, width=2, spectral=True, pool=6)


@pytest.mark.parametrize(
    ("encoder", "encoded"),
    [
        (partial(conv_encoder, layers=NATURE), (64, 7, 7)),
        (partial(conv_encoder, layers=DATA_EFFICIENT), (64, 3, 3)),
        (IMPALA, (64, 6, 6)),
    ],
)
def test_published_feature_maps(encoder, encoded):
    assert Network(STACK, 6, encoder, HeadShape(8), 1).encoded_shape == encoded


def test_members_have_the_published_size_and_start_apart():
    encoder = partial(conv_encoder, layers=DATA_EFFICIENT)
    network = Network(STACK, 6, encoder, HeadShape(256), 51, members=2)
    assert sum(parameter.numel() for parameter in network.parameters()) == 2 * 828_842
    first, second = (next(encoder.parameters()) for encoder in network.encoders)
    assert not torch.equal(first, second)
    assert not torch.equal(*network.head.layers[0].weight)


def test_only_the_residual_convolutions_have_spectral_norm():
    names = [name for name, _ in IMPALA(STACK).named_parameters()]
    weights = [name for name in names if "weight" in name]
    assert (len(weights), sum("parametrizations" in name for name in weights)) == (15, 12)


def test_a_noisy_layer_starts_as_published():
    torch.manual_seed(0)
    layer = Linear(1, 400, 900, sigma=0.5)
    for mean in (layer.weight, layer.bias):
        assert [mean.min().item(), mean.max().item()] == pytest.approx([-0.05, 0.05], rel=0.01)
    assert layer.weight_sigma.unique().item() == pytest.approx(0.5 / sqrt(400))
    assert layer.bias_sigma.unique().item() == pytest.approx(0.5 / sqrt(900))


@pytest.mark.parametrize("frame", [(5, 7), (3, 5, 7), (6,)], ids=["grey", "colour", "vector"])
def test_inputs_are_centred_and_scaled_in_a_copy(frame):
    layer = InputLayer((2, *frame), 0.25, centered=True, ranged=False)
    obs, mean = torch.rand(3, 2, *frame), torch.rand(frame)
    layer.set_center(mean)
    before = obs.clone()
    values = layer(obs)
    torch.testing.assert_close(values, ((before - mean) / 4).reshape(3, *layer.shape))
    assert torch.equal(obs, before)


def test_frames_too_small_for_the_convolutions_are_refused():
    with pytest.raises(InputError, match="35×84 are too small"):
        conv_encoder((4, 35, 84))


def test_the_smallest_frames_that_fit_give_one_pixel():
    assert conv_encoder((4, 36, 36))(torch.zeros(1, 4, 36, 36)).shape == (1, 64, 1, 1)


def test_a_ranged_input_has_a_width_of_two_unless_it_never_moves():
    layer = InputLayer((2, 3), 1, centered=False, ranged=True)
    layer.set_range(torch.tensor([0.5, 8, 0]))
    assert layer(torch.ones(1, 2, 3)).tolist() == [[4, 0.25, 1] * 2]


def test_every_layer_of_an_mlp_is_rectified():
    torch.manual_seed(0)
    encoder, x = mlp_encoder((2, 3), [5, 4]), torch.randn(9, 2, 3)
    first, second = (layer for layer in encoder if isinstance(layer, nn.Linear))
    torch.testing.assert_close(encoder(x), second(first(x.flatten(1)).relu()).relu())


def test_impala_is_the_published_network():
    torch.manual_seed(0)
    encoder, x = impala_encoder((4, 30, 30), 1, spectral=False, pool=2), torch.randn(2, 4, 30, 30)
    actual = encoder(x)
    convolutions = (layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d))
    for _ in range(3):
        x = functional.max_pool2d(next(convolutions)(x), 3, stride=2, padding=1)
        for _ in range(2):
            first, second = next(convolutions), next(convolutions)
            x = x + second(first(x.relu()).relu())
    torch.testing.assert_close(actual, functional.adaptive_max_pool2d(x.relu(), 2))


@pytest.mark.parametrize("draws", [1, 3])
def test_each_group_of_rows_has_its_own_noisy_weights(draws):
    torch.manual_seed(0)
    layer, x, noise = Linear(2, 7, 5, 0.5), torch.randn(2, 6, 7), torch.randn(2, draws, 12)
    for member, rows in enumerate(layer(x, noise)):
        for row, actual in enumerate(rows):
            noise_in, noise_out = noise[member, row * draws // 6].split([7, 5])
            weight = layer.weight[member] + layer.weight_sigma[member] * noise_out.outer(noise_in)
            bias = layer.bias[member, 0] + layer.bias_sigma[member, 0] * noise_out
            torch.testing.assert_close(actual, weight @ x[member, row] + bias)


def test_activations_are_reused_only_for_the_same_observations():
    network = Network((1, 3), 2, partial(mlp_encoder, layers=[16]), HeadShape(8), 1, input_scale=1)
    first, second, activations = *torch.randn(2, 4, 1, 3), Activations()
    network(first, activations=activations)
    encoded = activations.encoded
    network(first, activations=activations)
    assert activations.encoded is encoded
    torch.testing.assert_close(network(second, activations=activations), network(second))
