"""What an `accelerate` block substitutes and describes, and that it leaves nothing behind."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from threading import Barrier

import pytest
import torch
from torch import nn

from rainbowx import _kernels, kernels
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam, CenteredRmsProp
from rainbowx.learning.returns import Quantile
from rainbowx.nets.encoders import mlp_encoder
from rainbowx.nets.linear import Linear
from tests.kernels.comparing import assert_agree, launches, with_gradients
from tests.kernels.small import (
    CONVOLUTIONS,
    RATE,
    Ascending,
    network_of,
    observations,
    residual_encoder,
)


def attributes(*parts):
    return [dict(vars(part)) for part in parts]


def runs_kernels(network):
    with launches() as calls:
        network(observations())
    return bool(calls)


@pytest.mark.parametrize("fails", [False, True])
def test_the_parts_are_left_as_they_were(fails):
    network, optimizer, returns = network_of(), Adam(), Quantile()
    before, pickled = attributes(*network.modules(), optimizer, returns), pickle.dumps(network.head)
    with (
        pytest.raises(KeyError) if fails else nullcontext(),
        kernels.accelerate(network, optimizer, returns, network.head, "ignored"),
    ):
        assert runs_kernels(network)
        if fails:
            raise KeyError
    assert attributes(*network.modules(), optimizer, returns) == before
    assert pickle.dumps(network.head) == pickled
    assert not runs_kernels(network)


def test_a_method_that_the_user_replaces_stays_replaced():
    early, late = Linear(1, 2, 2), Linear(1, 2, 2)
    early.forward = torch.neg
    with kernels.accelerate(early, late):
        late.forward = torch.neg
        assert early(torch.ones(1)) == late(torch.ones(1)) == -1
    assert early.forward is late.forward is torch.neg


def test_a_subclass_keeps_the_kernel_only_if_it_keeps_the_method():
    class Renamed(Linear):
        pass

    class Doubling(Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers, x = nn.Sequential(Renamed(1, 2, 2), Doubling(1, 2, 2)), torch.randn(1, 3, 2)
    with kernels.accelerate(layers), launches() as calls:
        fast = layers(x)
    assert_agree([fast], [layers(x)])
    assert len(calls["linear"]) == 1


def test_a_copy_made_inside_the_block_uses_its_own_weights():
    network, obs = network_of(), observations()
    with kernels.accelerate(network):
        copy = deepcopy(network)
    for parameter in copy.parameters():
        parameter.data.zero_()
    assert not copy(obs).any()
    with kernels.accelerate(copy):
        assert not copy(obs).any()
    assert not runs_kernels(copy)


def test_blocks_nest():
    network = network_of()
    before = attributes(*network.modules())
    with kernels.accelerate(network):
        with kernels.accelerate(network):
            assert runs_kernels(network)
        assert runs_kernels(network)
        with kernels.use(False), kernels.accelerate(network):
            assert not runs_kernels(network)
        assert runs_kernels(network)
    assert attributes(*network.modules()) == before


def test_a_block_affects_only_its_own_thread():
    network = network_of()
    with kernels.accelerate(network), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(runs_kernels, network).result()


def test_several_threads_accelerate_one_network_at_once():
    network, batches, barrier = network_of(), [observations() for _ in range(4)], Barrier(4)
    before, leaves = attributes(*network.modules()), [network.head.hidden[0].weight]

    def work(index):
        results = []
        for _ in range(5):
            with kernels.accelerate(network), launches() as calls:
                barrier.wait(60)
                # Some threads leave their blocks while others are still at work.
                for _ in range(index + 1):
                    calls.clear()
                    result = with_gradients(partial(network, batches[index]), leaves)
                    assert {"forward", "linear", "layer_norm"} <= calls.keys()
            results.append(result)
        return results

    with ThreadPoolExecutor(4) as pool:
        for obs, results in zip(batches, list(pool.map(work, range(4))), strict=True):
            for result in results:
                assert_agree(result, with_gradients(partial(network, obs), leaves))
    assert attributes(*network.modules()) == before


def with_tanh(index):
    def encoder(shape):
        layers = CONVOLUTIONS(shape)
        layers[index] = nn.Tanh()
        return layers

    return encoder


@pytest.mark.parametrize(
    ("encoder", "optimizer", "text"),
    [
        (CONVOLUTIONS, Adam(), "convolutions, the head, Adam"),
        (CONVOLUTIONS, Decaying(Adam(), nn.Identity()), "convolutions, the head, Adam"),
        (residual_encoder, CenteredRmsProp(), "convolutions, the head"),
        (partial(mlp_encoder, layers=[4]), Ascending(), "the head"),
        (with_tanh(1), None, "the head (the convolutions do not suit them: see kernels.md)"),
        (
            with_tanh(3),
            None,
            "convolutions, the head (some convolutions do not suit them: see kernels.md)",
        ),
    ],
)
def test_the_description_names_the_kernels_that_run(encoder, optimizer, text):
    network = network_of(encoder)
    with kernels.accelerate(network, optimizer), launches() as calls:
        loss = network(observations()).sum()
        if optimizer is not None:
            optimizer.attach(list(network.head.output[0].parameters())[:2])
            optimizer.minimize(loss, RATE)
    assert kernels.describe(network, optimizer) == f"C++ kernels for {text}"
    assert ("forward" in calls, "adam" in calls) == (text.startswith("conv"), "Adam" in text)


def test_the_description_says_why_there_are_no_kernels():
    assert kernels.describe(network_of().double()) == (
        "no C++ kernels, since the weights are not all float32"
    )


@pytest.mark.parametrize(("threaded", "threads"), [(False, 2), (False, 1), (True, 2)])
def test_the_description_says_when_threads_are_left_idle(threaded, threads, monkeypatch):
    monkeypatch.setattr(_kernels, "threaded", threaded)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert ("on one thread" in kernels.describe(network_of())) == (threads > 1 and not threaded)
