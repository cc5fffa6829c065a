"""Each kernel equals the portable path, in values and in gradients."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rainbowx import _kernels, kernels
from rainbowx.kernels.convolution import Stage
from rainbowx.kernels.linear import Factors
from rainbowx.learning.optimizers import Adam
from rainbowx.learning.returns import Quantile, Target
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE, ConvEncoder, ImpalaEncoder
from rainbowx.nets.heads import Head, HeadShape
from rainbowx.nets.inputs import Inputs
from rainbowx.nets.linear import Linear, bind_all, draw_noise

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    torch.set_num_threads(1)


def both_ways(function, leaves):
    """The output and the gradients of a random projection of it: with kernels, and without."""
    results = []
    for enabled in (True, False):
        with kernels.use(enabled):
            output = function()
        direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        results.append(
            [output, *(torch.autograd.grad(output, leaves, direction) if leaves else ())]
        )
    return results


def assert_agree(ours, portable):
    for mine, theirs in zip(ours, portable, strict=True):
        torch.testing.assert_close(
            mine, theirs, rtol=1e-4, atol=1e-5 * (1 + theirs.abs().max().item())
        )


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
        assert_agree(*both_ways(lambda: layer.bind(noise)(x), leaves))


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
    encoder = ConvEncoder(shape[1:], layers).to(memory_format=torch.channels_last)
    background = torch.randint(2, shape[-1:]).expand(shape) * 90
    raw = torch.where(torch.rand(shape) < moving, torch.randint(256, shape), background).to(dtype)
    center = torch.randint(256, shape[1:]).float() if centered else None
    assert_agree(*both_ways(lambda: encoder(Inputs(raw, center, 1 / 64)), [*encoder.parameters()]))


@pytest.mark.parametrize("shape", [(1, 5, 128), (3, 2, 37), (2, 1, 1)])
def test_layer_norm(shape):
    torch.manual_seed(0)
    norm = Head(shape[0], 1, 1, 1, HeadShape(shape[2], layer_norm=True)).norms[0]
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    x = (torch.randn(shape) + 3).requires_grad_()
    assert_agree(*both_ways(lambda: norm(x), [x, *norm.parameters()]))


@pytest.mark.parametrize("pool", [None, 2])
@pytest.mark.parametrize(("moving", "threads"), [(0.0, 1), (0.01, 2), (1.0, 3)])
def test_impala(pool, moving, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    shape = (4, 3, 21, 30)
    encoder = ImpalaEncoder(shape[1:], 1, pool=pool).eval()
    raw = torch.where(torch.rand(shape) < moving, torch.randint(256, shape), 90).byte()
    assert_agree(*both_ways(lambda: encoder(Inputs(raw, None, 1 / 64)), [*encoder.parameters()]))


def test_an_image_gets_its_gradient():
    image = torch.rand(1, 4, 36, 36, requires_grad=True)
    ConvEncoder((4, 36, 36))(Inputs(image, None, 1.0)).sum().backward()
    assert image.grad.any()


def test_equal_fields_are_convolved_once():
    torch.set_num_threads(1)
    raw = torch.zeros(8, 4, 84, 84, dtype=torch.uint8)
    raw[3, 0, 0, 0] = 1
    assert Inputs(raw, None, 1.0).patches(
        (Stage(8, 4), Stage(4, 2), Stage(3, 1))
    ).search.distinct == [2, 2, 2]


def train_both_ways(model, loss_of, clip=(None, "global"), steps=5):
    """Weights, norms and moments after some steps of Adam: with kernels, and without."""
    results = []
    for enabled in (True, False):
        own, optimizer = deepcopy(model), Adam(1e-3, (0.9, 0.99), *clip)
        optimizer.attach(list(own.parameters()))
        torch.manual_seed(1)
        with kernels.use(enabled):
            norms = [optimizer.minimize(loss_of(own), torch.tensor(1e-3)) for _ in range(steps)]
        results.append([*own.parameters(), *norms, *optimizer.state().values()])
    return results


def project(output):
    return (output * torch.randn(output.shape)).sum()


CLIPS = [(None, "global"), (0.5, "global"), (0.5, "tensor")]


@pytest.mark.parametrize("clip", CLIPS)
def test_adam(clip):
    torch.manual_seed(0)
    filters = torch.randn(5, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    model = nn.ParameterList([torch.randn(1), torch.randn(3, 30001), filters, torch.ones(2)])
    assert_agree(*train_both_ways(model, lambda own: sum(map(project, own[:3])), clip))


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize(("members", "sigma", "threads"), [(1, 0.5, 1), (3, 0.5, 2), (2, None, 3)])
def test_adam_on_factored_gradients(clip, members, sigma, threads, monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    monkeypatch.delattr(Factors, "multiplied")
    model = nn.ModuleList(
        [Linear(members, 300, 139, sigma), Linear(members, 139, 70, sigma, rectified=True)]
    )

    def loss_of(layers):
        first, second = bind_all(layers, draw_noise(layers, 1, torch.default_generator))
        return project(second(first(torch.randn(members, 7, 300)).relu()))

    assert_agree(*train_both_ways(model, loss_of, clip))


@pytest.mark.parametrize("penalty", [False, True])
def test_a_weight_that_is_used_twice_gets_both_gradients(penalty):
    def loss_of(layer):
        first, second = (project(layer.bind(None)(torch.randn(1, 2, 80))) for _ in range(2))
        return first + (layer.weight.square().sum() if penalty else second)

    assert_agree(*train_both_ways(Linear(1, 80, 80), loss_of))


def test_the_norm_of_rows_that_nearly_cancel_is_right():
    torch.manual_seed(0)
    x, direction = torch.rand(3000) + 0.05 * torch.randn(1, 32, 3000), torch.randn(1, 32, 200)
    direction -= direction.mean(1, keepdim=True)
    results = train_both_ways(
        Linear(1, 3000, 200), lambda own: (own.bind(None)(x) * direction).sum()
    )
    assert_agree(*results)


def test_moments_of_a_dead_unit_never_become_denormal():
    optimizer, weight = Adam(betas=(0.5, 0.5)), nn.Parameter(torch.zeros(20))
    optimizer.attach([weight])
    for step in range(150):
        optimizer.minimize(weight.sum() * (step == 0), torch.tensor(0.1))
        for moment in optimizer.first[0][0], optimizer.second[0][0]:
            assert moment == 0 or moment >= torch.finfo().tiny


@seeded
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 70), st.integers(1, 70)),
    kappa=st.sampled_from([0.0, 0.3, 1.0]),
    threads=st.integers(1, 3),
)
def test_quantile_loss(sizes, kappa, threads):
    members, rows, count, goals = sizes
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    raw, fractions = torch.randn(members, rows, count, requires_grad=True), torch.rand(rows, count)
    target = Target(*torch.randn(2, members, rows), torch.randn(members, rows, goals))
    returns = Quantile(count, kappa, "error")
    assert_agree(*both_ways(lambda: torch.stack(returns.loss(raw, target, fractions)), [raw]))


def test_a_parameter_with_gaps_is_refused():
    with pytest.raises(ValueError, match="gaps"):
        Adam().attach([torch.zeros(4, 6)[:, :3]])


def test_nan_is_not_skipped_as_a_zero():
    x = torch.zeros(1, 2, 9)
    x[0, 1, 4] = torch.nan
    assert Linear(1, 9, 3).bind(None)(x).isnan()[0].tolist() == [[False] * 3, [True] * 3]


def test_a_weight_changed_before_the_backward_pass_is_an_error():
    layer = Linear(1, 4, 3)
    y = layer.bind(None)(torch.ones(1, 2, 4))
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_pass_repeats_bit_for_bit_on_several_threads():
    torch.set_num_threads(3)
    encoder, layer = ConvEncoder((4, 52, 52)), Linear(1, 576, 200, 0.5)
    raw, noise = torch.randint(256, (16, 4, 52, 52)).byte(), torch.randn(1, 1, 776)

    def gradients():
        y = layer.bind(noise)(encoder(Inputs(raw, None, 1 / 255)).reshape(1, 16, -1))
        return torch.autograd.grad(y.square().sum(), [*encoder.parameters(), *layer.parameters()])

    assert all(map(torch.equal, gradients(), gradients()))


def test_autocast_and_the_switch_leave_the_work_to_pytorch():
    encoder, inputs = ConvEncoder((4, 36, 36)), Inputs(torch.ones(2, 4, 36, 36).byte(), None, 1.0)
    assert encoder(inputs).grad_fn.name() == "_ConvolveBackward"
    with kernels.use(False):
        assert encoder(inputs).grad_fn.name() != "_ConvolveBackward"
    with torch.autocast("cpu"):
        assert encoder(inputs).dtype == torch.bfloat16


def floats(*shape):
    return np.ones(shape, np.float32)


def forward(threads=1, noise=None, **changed):
    own = {"x": floats(1, 2, 3), "weight": floats(1, 3, 4), "y": floats(1, 2, 4)} | changed
    _kernels.linear(threads, own["x"], noise, [own["weight"]], [floats(1, 1, 4)], own["y"])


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
    _kernels.adam(1, plain, factored, floats(), floats(), 0, 0, 1, None, False, floats())


@pytest.mark.parametrize(
    "call",
    [
        lambda: forward(weight=floats(1, 5, 4)),
        lambda: forward(x=np.ones((1, 2, 3))),
        lambda: forward(x=floats(1, 0, 3)),
        lambda: forward(y=floats(1, 1, 4)),
        lambda: forward(noise=floats(1, 1, 7)),
        lambda: forward(threads=0),
        lambda: adam([[floats(3), *[floats(2)] * 3]]),
        lambda: adam(factored=[(floats(1, 2, 3), None, floats(1, 2, 4), [floats(11)] * 3)]),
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
