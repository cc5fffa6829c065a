"""The kernel for Adam takes the steps that PyTorch would."""

from copy import deepcopy
from functools import partial
from itertools import chain

import pytest
import torch
from torch import nn

from rainbowx import kernels
from rainbowx.kernels.linear import Factors
from rainbowx.learning.optimizers import Adam
from rainbowx.nets.linear import Linear, apply_layer, draw_noise
from tests.kernels.comparing import assert_agree, launches, with_gradients
from tests.kernels.small import (
    RATE,
    Ascending,
)


def train_both_ways(model, loss_of, clip=(None, "global"), steps=5):
    """Weights, norms and moments after some steps of Adam: with kernels, and without."""
    results = []
    for enabled in (True, False):
        copy, optimizer = deepcopy(model), Adam(1e-3, (0.9, 0.99), *clip)
        optimizer.attach(list(copy.parameters()))
        torch.manual_seed(1)
        accelerated = kernels.accelerate(copy, optimizer, built_in=True)
        with kernels.use(enabled), accelerated, launches() as calls:
            norms = [optimizer.minimize(loss_of(copy), torch.tensor(1e-3)) for _ in range(steps)]
        assert ("adam" in calls) == enabled
        results.append([*copy.parameters(), *norms, *chain(*optimizer.state.values())])
    return results


def project(output):
    return (output * torch.randn(output.shape)).sum()


CLIPS = [(None, "global"), (0.5, "global"), (0.5, "tensor")]


@pytest.mark.parametrize("clip", CLIPS)
def test_adam(clip):
    filters = torch.randn(5, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    model = nn.ParameterList([torch.randn(1), torch.randn(3, 30001), filters, torch.ones(2)])
    assert_agree(*train_both_ways(model, lambda copy: sum(map(project, copy[:3])), clip))


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize(("members", "sigma", "threads"), [(1, 0.5, 1), (3, 0.5, 2), (2, None, 3)])
def test_adam_on_factored_gradients(clip, members, sigma, threads, monkeypatch):
    torch.set_num_threads(threads)
    monkeypatch.delattr(Factors, "multiplied")
    model = nn.ModuleList([Linear(members, 300, 139, sigma), Linear(members, 139, 70, sigma)])

    def loss_of(layers):
        noise = draw_noise(layers, 1, torch.default_generator)
        hidden = apply_layer(layers[0], torch.randn(members, 7, 300), noise).relu()
        return project(apply_layer(layers[1], hidden, noise))

    assert_agree(*train_both_ways(model, loss_of, clip))


@pytest.mark.parametrize("penalty", [False, True])
def test_a_weight_that_is_used_twice_gets_both_gradients(penalty):
    def loss_of(layer):
        first, second = (project(layer(torch.randn(1, 2, 80))) for _ in range(2))
        return first + (layer.weight.square().sum() if penalty else second)

    assert_agree(*train_both_ways(Linear(1, 80, 80), loss_of))


def test_the_norm_of_rows_that_nearly_cancel_is_right():
    x, direction = torch.rand(3000) + 0.05 * torch.randn(1, 32, 3000), torch.randn(1, 32, 200)
    direction -= direction.mean(1, keepdim=True)
    results = train_both_ways(Linear(1, 3000, 200), lambda layer: (layer(x) * direction).sum())
    assert_agree(*results)


def test_moments_of_a_dead_unit_never_become_denormal():
    optimizer, weight = Adam(betas=(0.5, 0.5)), nn.Parameter(torch.zeros(20))
    optimizer.attach([weight])
    for step in range(150):
        with kernels.accelerate(optimizer):
            optimizer.minimize(weight.sum() * (step == 0), torch.tensor(0.1))
        for moment in optimizer.state[weight].exp_avg[0], optimizer.state[weight].exp_avg_sq[0]:
            assert moment == 0 or moment >= torch.finfo().tiny


def test_a_parameter_with_gaps_is_refused():
    with pytest.raises(ValueError, match="gaps"):
        Adam().attach([torch.zeros(4, 6)[:, :3].requires_grad_()])


@pytest.mark.parametrize("use_kernels", [True, False])
def test_a_frozen_layers_step_count_waits_as_in_pytorchs_adam(use_kernels):
    model = nn.Sequential(Linear(1, 60, 60), nn.Tanh(), Linear(1, 60, 3))
    copy, optimizer = deepcopy(model), Adam(1e-3, clip=None)
    reference = torch.optim.Adam(copy.parameters(), RATE.item(), eps=1e-3)
    for frozen in (2, 2, None, 0, 0, 0, None, None):
        for layers in (model, copy):
            layers.requires_grad_(True)
            if frozen is not None:
                layers[frozen].requires_grad_(False)
        x = torch.randn(1, 4, 60)
        optimizer.follow(list(model.parameters()))
        with kernels.use(use_kernels), kernels.accelerate(model, optimizer), launches() as calls:
            optimizer.minimize(model(x).square().sum(), RATE)
        if use_kernels:
            [(_, _, factored, *_)] = calls["adam"]
            assert len(factored) == (frozen != 0)
        reference.zero_grad()
        copy(x).square().sum().backward()
        reference.step()

    assert [optimizer.state[p].step for p in model.parameters()] == [5, 5, 6, 6]
    for parameter, expected in zip(model.parameters(), copy.parameters(), strict=True):
        assert_agree([parameter], [expected])
        moments = optimizer.state[parameter]._asdict()
        assert_agree(moments.values(), [reference.state[expected][name] for name in moments])


@pytest.mark.parametrize("change", ["subclass", "method", "hook", "float64"])
def test_an_adam_that_the_user_changed_takes_its_own_steps(change):
    dtype = torch.float64 if change == "float64" else torch.float32
    layer = Linear(1, 60, 60).to(dtype)
    optimizer, start = Ascending() if change == "subclass" else Adam(), layer.weight.clone()
    optimizer.attach(list(layer.parameters()))
    if change == "method":
        optimizer.gradients = lambda loss: Adam.gradients(optimizer, -loss)
    elif change == "hook":
        layer.weight.register_hook(torch.neg)
    with kernels.accelerate(layer, optimizer):
        optimizer.minimize(layer(torch.ones(1, 1, 60, dtype=dtype)).sum(), RATE)
    direction = -1 if change == "float64" else 1
    assert ((layer.weight - start).sign() == direction).all()


def test_autograd_notices_a_step_of_the_kernel():
    weight, optimizer = nn.Parameter(torch.ones(3)), Adam()
    optimizer.attach([weight])
    earlier = weight.square().sum()
    with kernels.accelerate(optimizer):
        optimizer.minimize(weight.sum(), RATE)
    with pytest.raises(RuntimeError, match="inplace"):
        earlier.backward()


def test_a_backward_pass_after_a_step_gives_whole_gradients():
    layer, optimizer, x = Linear(1, 60, 60), Adam(), torch.randn(1, 2, 60)
    optimizer.attach(list(layer.parameters()))
    gradients = partial(with_gradients, partial(layer, x), [layer.weight])
    with kernels.accelerate(layer, optimizer):
        optimizer.minimize(layer(x).sum(), RATE)
        fast = gradients()
    assert_agree(fast, gradients())


def test_an_unused_weight_coasts_on_its_moments_as_it_does_without_the_kernel():
    def loss_of(weights):
        is_first_step = not weights[0].any()
        return project(weights[0]) + (project(weights[1]) if is_first_step else 0)

    assert_agree(*train_both_ways(nn.ParameterList([torch.zeros(3), torch.zeros(3)]), loss_of))


def test_a_large_weight_in_another_layout_takes_the_same_steps():
    layer = Linear(1, 80, 70)
    layer.weight.data = layer.weight.data.contiguous()
    assert_agree(*train_both_ways(layer, lambda copy: project(copy(torch.randn(1, 2, 80)))))
