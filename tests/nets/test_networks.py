"""Sizes and initial weights. What the networks compute is in tests/learning/test_reference.py."""

from functools import partial
from math import sqrt

import pytest
import torch

from rainbowx.errors import InputError
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE, conv_encoder, impala_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.inputs import InputLayer
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Network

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
