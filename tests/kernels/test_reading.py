"""`accelerate` reads a user's modules, and uses a kernel only where it computes the same thing."""

import weakref
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from rainbowx import kernels
from rainbowx.nets.encoders import Residual
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.kernels.comparing import (
    assert_agree,
    both_ways,
    clear_of_kinks,
    launches,
)
from tests.kernels.encoders import (
    HOOKS,
    STACK,
    Built,
    Wrapper,
    check,
    nature,
    network_of,
    observations,
)

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:Using padding=.same")


class Negating(nn.Module):
    def forward(self, x):
        return x.neg_()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("wrap", [lambda x: x, Wrapper, Built], ids=["alone", "wrapped", "nested"])
def test_a_users_nature_network_gets_the_kernel(wrap, dtype):
    assert check(network_of(wrap(nature())), dtype) == 3


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(("index", "convolutions"), [*enumerate([0, 0, 1, 1, 2, 2, 3])])
def test_the_kernel_stops_before_a_hooked_layer(hook, index, convolutions):
    encoder = nature()
    HOOKS[hook](encoder[index])
    assert check(network_of(encoder)) == convolutions


@pytest.mark.parametrize("name", ["input", "encoders.0", "encoders.0.layers"])
def test_a_hook_around_the_convolutions_runs_and_keeps_the_kernel(name):
    network = network_of(nature())
    HOOKS["forward"](network.get_submodule(name))
    assert check(network) == 3


def test_a_hook_on_all_modules_runs():
    with nn.modules.module.register_module_forward_hook(lambda _, x, y: y * 1.5):
        assert check(network_of(nature())) == 0


def with_second(*layers):
    """Two stages, of which the first always suits the kernel. It gives maps of 6 × 9 × 9."""
    return network_of(nn.Sequential(nn.Conv2d(4, 6, 4, 4), nn.ReLU(), *layers, nn.ReLU()))


@pytest.mark.parametrize(
    ("options", "suits"),
    [
        ({"padding": 1}, True),
        ({"padding": "same"}, True),
        ({"padding": "valid"}, True),
        ({"bias": False}, True),
        ({"stride": 4}, True),
        ({"padding": 2}, False),
        ({"padding": 1, "kernel_size": 2}, False),
        ({"padding": (1, 0)}, False),
        ({"padding": "same", "kernel_size": 4}, False),
        ({"padding": 1, "padding_mode": "reflect"}, False),
        ({"dilation": 2}, False),
        ({"groups": 2}, False),
        ({"kernel_size": (3, 2)}, False),
        ({"stride": (1, 2)}, False),
    ],
    ids=str,
)
def test_which_convolutions_suit_the_kernel(options, suits):
    assert check(with_second(nn.Conv2d(6, 4, **{"kernel_size": 3} | options))) == 1 + suits


@pytest.mark.parametrize(
    ("options", "suits"),
    [({}, True), ({"ceil_mode": True}, False), ({"dilation": 2}, False)],
    ids=str,
)
def test_which_max_pools_suit_the_kernel(options, suits):
    assert check(with_second(nn.MaxPool2d(2, **options), nn.Conv2d(6, 4, 2))) == 1 + suits


@pytest.mark.parametrize(
    ("before", "activation", "convolutions"),
    [
        ([], nn.ReLU(), 4),
        ([nn.ReLU()], nn.ReLU(), 2),
        ([], nn.ReLU(inplace=True), 1),
        ([], nn.Tanh(), 1),
    ],
    ids=["plain", "rectified", "in place", "tanh"],
)
def test_which_residual_blocks_suit_the_kernel(before, activation, convolutions):
    block = Residual(6, spectral=False)
    block.activation = activation
    assert check(with_second(nn.Conv2d(6, 6, 1), *before, block)) == convolutions


def test_a_replaced_forward_method_runs():
    encoder = nature()
    encoder[3].forward = torch.tanh
    assert check(network_of(encoder)) == 1


@pytest.mark.parametrize(
    "change", [nn.utils.spectral_norm, lambda m: prune.l1_unstructured(m, "weight", 0.5)]
)
def test_a_weight_that_a_hook_computes_is_left_to_pytorch(change):
    encoder = nature()
    with torch.no_grad():
        change(encoder[2])
    network, obs = network_of(encoder), observations()
    expected = network.encode(obs)
    encoder[2].weight_orig.data[0] *= -1  # Spectral norm would undo a scaling of the whole.
    with kernels.accelerate(network), launches() as calls:
        actual = network.encode(obs)
    [(_, _, parameters, *_)] = calls["forward"]
    assert len(parameters) == 2
    assert_agree(actual, network.encode(obs))
    assert not torch.allclose(*actual, *expected)


def test_a_weight_of_another_shape_is_left_to_pytorch():
    network = with_second(nn.Conv2d(6, 4, 3))
    network.encoders[0].layers[2].weight = nn.Parameter(torch.randn(4, 6, 2, 2))
    assert check(network) == 0


def test_a_ranged_input_keeps_its_gain():
    network = Network(STACK, 2, lambda _: nature(), HeadShape(4), 1, centered=True, ranged=True)
    network.input.set_center(torch.rand(STACK[1:]) * 255)
    network.input.set_range(torch.rand(STACK[1:]) + 1)
    assert check(network) == 3


def test_images_too_small_for_a_window_give_pytorchs_error():
    encoder, images = nature(), torch.ones(1, 4, 20, 20).to(memory_format=torch.channels_last)
    with kernels.accelerate(encoder), pytest.raises(RuntimeError, match="Kernel size can't be"):
        encoder(images)


def test_a_view_of_the_output_works_where_it_does_in_pytorch():
    encoder = nature()[:4]
    with kernels.accelerate(encoder):
        assert encoder(torch.ones(2, *STACK)).view(2, -1).shape == (2, 576)


@pytest.mark.parametrize("built_in", [True, False])
@pytest.mark.parametrize("changed", ["pixels", "center", "scale"])
def test_a_search_for_equal_fields_is_shared_only_while_the_input_is_unchanged(changed, built_in):
    first = Network(STACK, 2, lambda _: nature(), HeadShape(4), 1, centered=True)
    second, obs = deepcopy(first, {id(first.input): first.input}), observations()
    with kernels.accelerate(first, second, built_in=built_in), launches() as calls:
        first.encode(obs), second.encode(obs)
        assert len(calls["find"]) == 1
        if changed == "scale":
            first.input.scale = 0.1
        else:
            (obs if changed == "pixels" else first.input.center).add_(50)
        fast = second.encode(obs)
    assert_agree(fast, second.encode(obs))


def test_an_input_that_numpy_refills_is_searched_again():
    """That is how `Replay.sample(out=...)` writes, and PyTorch does not count it as a change."""
    network, obs = network_of(nature()), observations()
    with kernels.accelerate(network):
        network.encode(obs)
        obs.numpy()[...] = observations().numpy()
        fast = network.encode(obs)
    assert_agree(fast, network.encode(obs))


def test_a_loop_inside_one_block_does_not_keep_every_batch():
    network, batches = network_of(nature()), []
    with kernels.accelerate(network), torch.no_grad():
        for _ in range(40):
            pixels = observations().numpy().copy()
            batches.append(weakref.ref(pixels))
            network.encode(torch.from_numpy(pixels))
        assert sum(batch() is not None for batch in batches) < 20


def test_the_input_may_change_before_the_backward_pass():
    network, obs = network_of(nature()), observations()

    def encode():
        copy = obs.clone()
        encoded = network.encode(copy)[0]
        copy.zero_()
        return encoded

    assert_agree(*both_ways(network, encode, [*network.encoders.parameters()], "backward"))


def test_a_pooled_output_may_be_changed_in_place():
    encoder = nn.Sequential(nn.Conv2d(4, 6, 4, 4), nn.ReLU(), nn.MaxPool2d(2), Negating())
    assert check(network_of(encoder)) == 1


def test_each_member_has_its_encoder():
    network, obs = Network(STACK, 2, lambda _: nature(), HeadShape(4), 1, members=2), observations()
    with kernels.accelerate(network):
        fast = [*network.encode(obs), *network.encode(obs, member=1)]
    plain = network.encode(obs)
    assert_agree(fast, [*plain, plain[1]])


def test_networks_with_other_windows_do_not_share_a_search():
    first, second = (with_second(nn.Conv2d(6, 4, 3, stride)) for stride in (1, 2))
    obs = observations()
    with kernels.accelerate(first, second):
        fast = [*first.encode(obs), *second.encode(obs)]
    assert_agree(fast, [*first.encode(obs), *second.encode(obs)])


def test_an_input_scale_that_is_learned_gets_its_gradient():
    network = network_of(nature())
    network.input.scale = nn.Parameter(torch.tensor(1 / 64))
    _, obs = clear_of_kinks(lambda: (network, observations()))
    leaves = [network.input.scale]
    assert_agree(*both_ways(network, lambda: network(obs), leaves, "linear"))


def test_a_max_pool_still_gives_its_indices():
    layers = nn.Sequential(nn.Conv2d(4, 6, 4, 4), nn.ReLU(), nn.MaxPool2d(2, return_indices=True))
    images = torch.randn(2, *STACK).to(memory_format=torch.channels_last)
    with kernels.accelerate(layers), launches() as calls:
        fast = layers(images)
    assert "forward" in calls
    assert_agree(fast, layers(images))
