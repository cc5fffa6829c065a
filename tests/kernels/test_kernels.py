"""Each kernel equals the portable path, in values and in gradients."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rainbowx import _kernels, kernels
from rainbowx.learning.optimizers import Adam
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE, ConvEncoder
from rainbowx.nets.inputs import Inputs
from rainbowx.nets.linear import Linear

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
        [NATURE, DATA_EFFICIENT, ((16, 4, 4), (32, 3, 3)), ((5, 6, 3), (19, 1, 1), (3, 2, 3))]
    ),
    shape=st.tuples(st.integers(1, 5), st.sampled_from([2, 4, 12]), *[st.integers(36, 70)] * 2),
    moving=st.sampled_from([0.0, 0.002, 1.0]),
    centered=st.booleans(),
    threads=st.integers(1, 3),
)
def test_convolutions(layers, shape, moving, centered, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    encoder = ConvEncoder(shape[1:], layers).to(memory_format=torch.channels_last)
    background = torch.randint(2, shape[-1:]).expand(shape) * 90
    raw = torch.where(torch.rand(shape) < moving, torch.randint(256, shape), background).byte()
    center = torch.randint(256, shape[1:]).float() if centered else None
    assert_agree(*both_ways(lambda: encoder(Inputs(raw, center, 1 / 64)), [*encoder.parameters()]))


def test_equal_fields_are_convolved_once():
    raw = torch.zeros(8, 4, 84, 84, dtype=torch.uint8)
    raw[3, 0, 0, 0] = 1
    assert Inputs(raw, None, 1.0).patches(((8, 4), (4, 2), (3, 1))).distinct == [2, 2, 2]


@pytest.mark.parametrize("clip", [(None, "global"), (0.5, "global"), (0.5, "tensor")])
def test_adam(clip):
    torch.manual_seed(0)
    shapes = [(1,), (3, 9001), (5, 4, 3, 3)]
    ours = [torch.randn(shape) for shape in shapes]
    ours[2] = ours[2].contiguous(memory_format=torch.channels_last)
    portable, steps = deepcopy(ours), [[torch.randn(s) for s in shapes] for _ in range(10)]
    for enabled, parameters in ((True, ours), (False, portable)):
        optimizer = Adam(1e-5, (0.9, 0.99), *clip)
        optimizer.attach(parameters)
        with kernels.use(enabled):
            norms = [optimizer.step(deepcopy(step), torch.tensor(0.01)) for step in steps]
        parameters += [*norms, *optimizer.state().values()]
    assert_agree(ours, portable)


def test_moments_of_a_dead_unit_never_become_denormal():
    optimizer = Adam(betas=(0.5, 0.5))
    optimizer.attach([torch.zeros(20)])
    for step in range(150):
        optimizer.step([torch.full((20,), float(step == 0))], torch.tensor(0.1))
        for moment in optimizer.first[0][0], optimizer.second[0][0]:
            assert moment == 0 or moment >= torch.finfo().tiny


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


@pytest.mark.parametrize(
    "call",
    [
        lambda: _kernels.linear(1, floats(1, 2, 3), [floats(1, 4, 5), floats(1, 1, 4)], None),
        lambda: _kernels.linear(1, np.ones((1, 2, 3)), [floats(1, 4, 3), floats(1, 1, 4)], None),
        lambda: _kernels.linear(0, floats(1, 2, 3), [floats(1, 4, 3), floats(1, 1, 4)], None),
        lambda: _kernels.linear(1, floats(1, 0, 3), [floats(1, 4, 3), floats(1, 1, 4)], None),
        lambda: _kernels.adam(1, [floats(3)], [floats(2)] * 3, 1, 0, 0, 1, 1, None, False),
        lambda: _kernels.Patches(1, np.ones((1, 4, 8, 8), np.uint8), None, 1, [(9, 1)]),
        lambda: _kernels.Patches(1, np.ones((1, 4, 8, 8), np.uint8), floats(4, 8), 1, [(4, 4)]),
        lambda: _kernels.Convolution(1, None, []),
    ],
)
def test_wrong_arrays_are_refused(call):
    with pytest.raises(ValueError, match=r"must|does not fit"):
        call()
