"""Each kernel equals plain PyTorch, in values and in gradients."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rainbowx import _kernels, kernels
from rainbowx.kernels.stacks import Stage
from rainbowx.learning.returns import Quantile, Target
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE, conv_encoder, impala_encoder
from rainbowx.nets.heads import HeadShape, LayerNormReLU
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Network
from tests.kernels.comparing import assert_agree, both_ways, clear_of_kinks, launches

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def network_of(encoder, shape, centered=False):
    return Network(shape[1:], 2, encoder, HeadShape(4), 1, input_scale=1 / 64, centered=centered)


def encode_both_ways(network, obs):
    leaves = [*network.encoders.parameters()]
    return both_ways(network, lambda: network.encode(obs)[0], leaves, "forward")


@seeded
@given(
    sizes=st.tuples(
        st.integers(1, 3), st.sampled_from([1, 7, 32, 300]), *[st.integers(1, 210)] * 2
    ),
    draws=st.sampled_from([0, 1, 3]),
    threads=st.integers(1, 3),
)
def test_linear(sizes, draws, threads):
    members, rows, inputs, outputs = sizes
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    layer = Linear(members, inputs, outputs, 0.5 if draws else None)
    x = torch.randn(members, rows * max(draws, 1), inputs).relu().requires_grad_()
    noise = torch.randn(members, draws, inputs + outputs) if draws else None
    with torch.set_grad_enabled(draws <= 1):
        leaves = [x, *layer.parameters()] if draws <= 1 else []
        assert_agree(*both_ways(layer, lambda: layer(x, noise), leaves, "linear"))


@pytest.mark.parametrize(("members", "rows"), [(1, 1), (1, 101), (3, 7)])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (131, 2), (64, 8), (4, 128), (77, 48)])
def test_small_layers(members, rows, inputs, outputs):
    torch.manual_seed(0)
    layer, x = Linear(members, inputs, outputs), torch.randn(members, rows, inputs).requires_grad_()
    assert_agree(*both_ways(layer, lambda: layer(x), [x, *layer.parameters()], "linear"))


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 128), (16, 5), (1, 70)])
def test_the_first_layer_of_an_mlp(inputs, outputs):
    torch.manual_seed(0)
    layer, x = nn.Linear(inputs, outputs), torch.randn(9, inputs).requires_grad_()
    assert_agree(*both_ways(layer, lambda: layer(x), [x, *layer.parameters()], "linear"))
    with kernels.accelerate(layer):
        assert layer(x[0]).shape == (outputs,) and layer(x.view(3, 3, -1)).shape == (3, 3, outputs)


@seeded
@given(
    layers=st.sampled_from(
        [
            NATURE,
            DATA_EFFICIENT,
            ((16, 4, 4), (48, 3, 3)),
            ((5, 6, 3), (19, 1, 1), (3, 2, 3)),
            ((70, 12, 12), (130, 2, 1)),
        ]
    ),
    shape=st.tuples(
        st.sampled_from([1, 2, 5, 35]), st.sampled_from([2, 4, 12]), *[st.integers(36, 70)] * 2
    ),
    moving=st.sampled_from([0.0, 0.002, 1.0]),
    centered=st.booleans(),
    dtype=st.sampled_from([torch.uint8, torch.float32]),
    threads=st.integers(1, 3),
)
def test_convolutions(layers, shape, moving, centered, dtype, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    network = network_of(partial(conv_encoder, layers=layers), shape, centered)
    # With such weights the forward pass is exact, so no rounding decides what a ReLU passes.
    for parameter in network.encoders.parameters():
        parameter.data.copy_(torch.randint(-1, 2, parameter.shape) / 16)
    background = torch.randint(2, shape[-1:]).expand(shape) * 90
    raw = torch.where(torch.rand(shape) < moving, torch.randint(256, shape), background).to(dtype)
    if centered:
        network.input.center.copy_(torch.randint(256, shape[1:]))
    assert_agree(*encode_both_ways(network, raw))


@pytest.mark.parametrize("shape", [(1, 5, 128), (3, 2, 37), (2, 1, 1)])
def test_layer_norm(shape):
    torch.manual_seed(0)
    norm = LayerNormReLU(shape[0], shape[2])
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    x = (torch.randn(shape) + 3).requires_grad_()
    assert_agree(*both_ways(norm, lambda: norm(x), [x, *norm.parameters()], "layer_norm"))


@pytest.mark.parametrize("pool", [None, 2])
@pytest.mark.parametrize(("moving", "threads"), [(0.0, 1), (0.01, 2), (1.0, 3)])
def test_impala(pool, moving, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    shape = (4, 3, 21, 30)
    encoder = partial(impala_encoder, width=1, spectral=True, pool=pool)

    def draw():
        raw = torch.where(torch.rand(shape) < moving, torch.randint(256, shape), 90).byte()
        return network_of(encoder, shape), raw

    assert_agree(*encode_both_ways(*clear_of_kinks(draw)))


def test_an_image_gets_its_gradient():
    image = torch.rand(1, 4, 36, 36, requires_grad=True)
    network = network_of(conv_encoder, image.shape)
    with kernels.accelerate(network):
        network.encode(image)[0].sum().backward()
    assert image.grad.any()


def test_equal_fields_are_convolved_once():
    raw = torch.zeros(8, 4, 84, 84, dtype=torch.uint8)
    raw[3, 0, 0, 0] = 1
    network = network_of(conv_encoder, raw.shape)
    with kernels.accelerate(network), launches() as calls:
        network.encode(raw)
    [(_, patches, *_)] = calls["forward"]
    assert patches.distinct == [2, 2, 2]


@seeded
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 70), st.integers(1, 70)),
    kappa=st.sampled_from([0.0, 0.3, 1.0]),
    threads=st.integers(1, 3),
)
def test_quantile_loss(sizes, kappa, threads):
    members, rows, count, targets = sizes
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    raw, fractions = torch.randn(members, rows, count, requires_grad=True), torch.rand(rows, count)
    target = Target(*torch.randn(2, members, rows), torch.randn(members, rows, targets))
    returns = Quantile(count, kappa, "error")

    def losses_and_errors():
        return torch.stack(returns.loss(raw, target, fractions))

    assert_agree(*both_ways(returns, losses_and_errors, [raw], "quantile_loss"))


def test_nan_is_not_skipped_as_a_zero():
    layer, x = Linear(1, 9, 3), torch.zeros(1, 2, 9)
    x[0, 1, 4] = torch.nan
    with kernels.accelerate(layer):
        assert layer(x).isnan()[0].tolist() == [[False] * 3, [True] * 3]


def test_a_weight_changed_before_the_backward_pass_is_an_error():
    layer = Linear(1, 4, 3)
    with kernels.accelerate(layer):
        y = layer(torch.ones(1, 2, 4))
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_pass_repeats_bit_for_bit_on_several_threads():
    torch.set_num_threads(3)
    raw, noise = torch.randint(256, (16, 4, 52, 52)).byte(), torch.randn(1, 1, 776)
    network, layer = network_of(conv_encoder, raw.shape), Linear(1, 576, 200, 0.5)
    leaves = [*network.encoders.parameters(), *layer.parameters()]

    def gradients():
        with kernels.accelerate(network, layer):
            y = layer(network.encode(raw)[0].reshape(1, 16, -1), noise)
        return torch.autograd.grad(y.square().sum(), leaves)

    assert all(map(torch.equal, gradients(), gradients()))


def test_autocast_and_the_switch_leave_the_work_to_pytorch():
    obs = torch.ones(2, 4, 36, 36).byte()
    network = network_of(conv_encoder, obs.shape)
    with kernels.accelerate(network):
        assert network.encode(obs)[0].grad_fn.name() == "_ConvolveBackward"
        with kernels.use(False):
            assert network.encode(obs)[0].grad_fn.name() != "_ConvolveBackward"
        with torch.autocast("cpu"):
            assert network.encode(obs)[0].dtype == torch.bfloat16


def floats(*shape):
    return np.ones(shape, np.float32)


def forward(threads=1, noise=None, **changed):
    arrays = {"x": floats(1, 2, 3), "weight": floats(1, 3, 4), "y": floats(1, 2, 4)} | changed
    _kernels.linear(threads, arrays["x"], noise, [arrays["weight"]], [floats(1, 1, 4)], arrays["y"])


def found(dtype=np.uint8, center=None, stages=None):
    patches = _kernels.Patches(np.ones((1, 4, 8, 8), dtype), center, 1, stages or [Stage(4, 4)])
    patches.find(1)
    return patches


def stack(filters):
    return [floats(filters, 4, 4, 4), floats(filters)], floats(1, 2, 2, filters)


def backward_with_other_filters():
    convolution = _kernels.Convolution()
    convolution.forward(1, found(), *stack(3), True)
    convolution.backward(1, *reversed(stack(40)))


def adam(plain=(), factored=()):
    _kernels.adam(1, plain, factored, floats(), 0, 0, 1, None, False, floats())


@pytest.mark.parametrize(
    "call",
    [
        lambda: forward(weight=floats(1, 5, 4)),
        lambda: forward(x=np.ones((1, 2, 3))),
        lambda: forward(x=floats(1, 0, 3)),
        lambda: forward(y=floats(1, 1, 4)),
        lambda: forward(noise=floats(1, 1, 7)),
        lambda: forward(threads=0),
        lambda: adam([[floats(3), *[floats(2)] * 3, floats(1)]]),
        lambda: adam(
            factored=[(floats(1, 2, 3), None, floats(1, 2, 4), [*[floats(11)] * 3, floats(1)])]
        ),
        lambda: found(stages=[Stage(9, 1)]),
        lambda: found(stages=[Stage(3, 1, 2)]),
        lambda: found(stages=[Stage(2, 2, pools=True)]),
        lambda: found(stages=[Stage(3, 1, 1), Stage(3, 1, 1, skips=True)]),
        lambda: found(center=floats(4, 8)),
        lambda: found(np.float64),
        lambda: _kernels.Convolution().forward(1, found(), [], floats(1), True),
        lambda: _kernels.Convolution().backward(1, *reversed(stack(3))),
        backward_with_other_filters,
        lambda: _kernels.quantile_loss(1, *[floats(2, 3)] * 3, 1, *[floats(2)] * 3),
        lambda: _kernels.layer_norm(floats(1, 2, 3), *[floats(1, 1, 3)] * 3),
        lambda: _kernels.empty(-1),
    ],
)
def test_wrong_arrays_are_refused(call):
    with pytest.raises(ValueError, match=r"must|does not fit"):
        call()
