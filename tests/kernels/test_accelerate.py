"""The rest of PyTorch works inside an `accelerate` block, and the block leaves nothing behind."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from threading import Barrier

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from rainbowx import _kernels, kernels
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam, CenteredRmsProp
from rainbowx.learning.returns import Quantile, Target
from rainbowx.nets.encoders import conv_encoder, impala_encoder, mlp_encoder
from rainbowx.nets.heads import HeadShape, LayerNormReLU
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Network
from tests.kernels.comparing import assert_agree, both_ways, launches, with_gradients

CONVOLUTIONS = partial(conv_encoder, layers=[(4, 4, 4), (3, 2, 1)])
RATE = torch.tensor(0.01)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def network_of(encoder=CONVOLUTIONS, centered=False):
    return Network((4, 12, 12), 2, encoder, HeadShape(8, layer_norm=True), 3, centered=centered)


def observations():
    return torch.randint(256, (2, 4, 12, 12), dtype=torch.uint8)


class Case(nn.Module):
    """One kernel's module, as a function of the input `x`."""

    def __init__(self, kernel, part, function, x):
        super().__init__()
        self.kernel, self.part, self.function, self.x = kernel, part, function, x

    def forward(self, x):
        return self.function(self.part, x)

    @property
    def leaves(self):
        return [leaf for leaf in (self.x, *self.parameters()) if leaf.requires_grad]


def convolutions_case(encoder):
    network = network_of(encoder, centered=True)
    network.input.set_center(torch.rand(12, 12) * 100)
    network.head.requires_grad_(False)
    return Case("forward", network, lambda part, x: part.encode(x)[0], observations())


def linear_case(sigma):
    noise, x = sigma and torch.randn(2, 1, 12), torch.randn(2, 3, 7, requires_grad=True)
    return Case("linear", Linear(2, 7, 5, sigma), lambda part, x: part(x, noise), x)


def repeated_linear_case():
    """The second call's input depends on the weight too."""
    x = torch.randn(1, 3, 5, requires_grad=True)
    return Case("linear", Linear(1, 5, 5), lambda part, x: part(part(x).tanh()), x)


def layer_norm_case():
    norm, x = LayerNormReLU(2, 9), torch.randn(2, 3, 9, requires_grad=True)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return Case("layer_norm", norm, lambda part, x: part(x), x)


def quantile_case():
    target = Target(*torch.randn(2, 2, 3), torch.randn(2, 3, 4))
    x = torch.randn(2, 3, 5, requires_grad=True)
    return Case("quantile_loss", Quantile(5, 0.7), lambda part, x: part.loss(x, target, None)[0], x)


def residual_encoder(shape):
    return impala_encoder(shape, 1, spectral=False, pool=None)[:3].append(nn.ReLU())


CASES = {
    "convolutions": partial(convolutions_case, CONVOLUTIONS),
    "residual": partial(convolutions_case, residual_encoder),
    "linear": partial(linear_case, None),
    "noisy": partial(linear_case, 0.5),
    "repeated": repeated_linear_case,
    "layer norm": layer_norm_case,
    "quantile": quantile_case,
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


def inside_and_outside(case, function):
    with kernels.accelerate(case):
        inside = function()
    return inside, function()


def test_second_derivatives(case):
    def gradients():
        first = torch.autograd.grad(case(case.x).square().sum(), case.leaves, create_graph=True)
        return torch.cat([gradient.flatten() for gradient in first])

    assert_agree(*both_ways(case, gradients, case.leaves, case.kernel))


def test_a_second_backward_pass(case):
    def gradients():
        loss = case(case.x).square().sum()
        first = torch.autograd.grad(loss, case.leaves, retain_graph=True)
        return [*first, *torch.autograd.grad(2 * loss, case.leaves)]

    assert_agree(*inside_and_outside(case, gradients))


def test_vmap_of_grad(case):
    def loss(parameters, x):
        return torch.func.functional_call(case, parameters, x).square().sum()

    def gradients():
        parameters = {name: p.detach() for name, p in case.named_parameters() if p.requires_grad}
        inputs = torch.stack([case.x, case.x.flip(-1)]).detach()
        gradient = torch.func.grad(loss, 0 if parameters else 1)
        if case.kernel == "forward":  # vmap cannot convert its own tensors to channels-last.
            found = torch.func.vmap(
                lambda k: gradient({n: k * p for n, p in parameters.items()}, case.x)
            )(torch.tensor([1.0, 2.0]))
        else:
            found = torch.func.vmap(gradient, (None, 0))(parameters, inputs)
        return list(found.values()) if parameters else [found]

    assert_agree(*inside_and_outside(case, gradients))


def test_batched_gradients(case):
    """This is how `torch.autograd.functional.jacobian` vectorises."""

    def gradients():
        output = case(case.x)
        directions = torch.randn(2, *output.shape, generator=torch.Generator().manual_seed(0))
        return torch.autograd.grad(output, case.leaves, directions, is_grads_batched=True)

    assert_agree(*inside_and_outside(case, gradients))


def test_checkpointing(case):
    def forward():
        return checkpoint(case, case.x, use_reentrant=False)

    assert_agree(*inside_and_outside(case, partial(with_gradients, forward, case.leaves)))


def test_reentrant_checkpointing(case):
    def gradients():
        factor = torch.ones((), requires_grad=True)
        checkpoint(lambda k: case(case.x) * k, factor, use_reentrant=True).square().sum().backward()
        found = [leaf.grad for leaf in case.leaves]
        case.zero_grad()
        case.x.grad = None
        return found

    assert_agree(*inside_and_outside(case, gradients))


def test_autocast(case):
    forward = torch.autocast("cpu")(partial(case, case.x))
    inside, outside = inside_and_outside(case, partial(with_gradients, forward, case.leaves))
    torch.testing.assert_close(inside, outside, rtol=0, atol=0)


def test_float64(case):
    case.double()
    if case.x.is_floating_point():
        case.x = case.x.detach().double().requires_grad_()
    inside, outside = inside_and_outside(case, lambda: case(case.x))
    torch.testing.assert_close(inside, outside, rtol=0, atol=0)


def test_a_flop_counter_sees_every_product():
    network, obs = network_of(), observations()

    def flops():
        with FlopCounterMode(display=False) as counter:
            network(obs).sum().backward()
        return counter.get_total_flops()

    inside, outside = inside_and_outside(network, flops)
    assert inside == outside > 0


def test_the_next_layer_may_work_in_place(case):
    def forward():
        return case(case.x).relu_()

    if case.kernel in ("linear", "quantile_loss"):
        assert_agree(*both_ways(case, forward, case.leaves, case.kernel))
    else:  # A ReLU needs its output for the backward pass, in PyTorch too.
        assert_agree(*inside_and_outside(case, lambda: [forward()]))


@pytest.mark.parametrize("draws", [1, 3])
def test_noise_may_need_a_gradient_or_have_several_draws(draws):
    layer, x = Linear(1, 7, 5, 0.5), torch.randn(1, 6, 7)
    noise = torch.randn(1, draws, 12, requires_grad=draws == 1)
    leaves = [leaf for leaf in (noise, *layer.parameters()) if leaf.requires_grad]
    gradients = partial(with_gradients, partial(layer, x, noise), leaves)
    assert_agree(*inside_and_outside(layer, gradients))


@pytest.mark.parametrize("leaf", ["targets", "fractions"])
def test_a_quantiles_targets_and_fractions_may_need_gradients(leaf):
    returns, raw = Quantile(5), torch.randn(1, 3, 5)
    inputs = {"targets": torch.randn(1, 3, 4), "fractions": torch.rand(3, 5)}
    inputs[leaf].requires_grad_()

    def loss():
        target = Target(torch.zeros(1, 3), torch.ones(1, 3), inputs["targets"])
        return returns.loss(raw, target, inputs["fractions"])[0]

    assert_agree(*inside_and_outside(returns, partial(with_gradients, loss, [inputs[leaf]])))


@pytest.mark.parametrize(
    ("source", "built_in", "skips"),
    [
        (lambda x: x.relu(), True, True),
        (lambda x: x.relu().view(1, 3, 7) * 2, True, True),
        (lambda x: x.relu(), False, False),
        (lambda x: x.sin(), True, False),
        (lambda x: x.view(1, 3, 7), True, False),
        (lambda x: x.cos().relu() * x.sin(), True, False),
    ],
    ids=["relu", "scaled relu", "a user's code", "sine", "view", "product"],
)
def test_a_gradient_is_left_out_only_where_a_relu_would_discard_it(source, built_in, skips):
    layer, x = Linear(1, 7, 5), torch.randint(-1, 2, (1, 3, 7)).float().requires_grad_()
    gradients = partial(with_gradients, lambda: layer(source(x)), [x])
    with kernels.accelerate(layer, built_in=built_in), launches() as calls:
        fast = gradients()
    assert_agree(fast, gradients())
    assert calls["linear_input_gradient"][0][-2] == skips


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


class Ascending(Adam):
    def step(self, gradients, learning_rate):
        return super().step([-gradient for gradient in gradients], learning_rate)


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
