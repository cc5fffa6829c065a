"""The rest of PyTorch works inside an `accelerate` block."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from rainbowx import kernels
from rainbowx.learning.returns import Quantile, Target
from rainbowx.nets.heads import LayerNormReLU
from rainbowx.nets.linear import Linear
from tests.kernels.comparing import assert_agree, both_ways, launches, with_gradients
from tests.kernels.small import CONVOLUTIONS, network_of, observations, residual_encoder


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


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="newer releases have no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_a_trace_follows_a_new_input():
    layer, (first, second) = Linear(1, 7, 5), torch.randn(2, 1, 3, 7)
    layer.requires_grad_(False)
    with kernels.accelerate(layer), torch.no_grad():
        traced = torch.jit.trace(lambda x: layer(x), first, check_trace=False)
    torch.testing.assert_close(traced(second), layer(second))


def test_a_batch_may_be_empty(case):
    x = case.x[:0] if case.kernel == "forward" else case.x[..., :0, :]
    if case.kernel == "quantile_loss":
        case.function = lambda part, x: part.loss(x, Target(x[..., 0], x[..., 0], x), None)[0]
    inside, outside = inside_and_outside(case, lambda: case(x))
    assert inside.shape == outside.shape


def test_a_tensors_subclass_sees_the_operations():
    class Negating(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return -result if function is torch.baddbmm else result

    layer, x = Linear(2, 7, 5), torch.randn(2, 3, 7).as_subclass(Negating)
    assert_agree(*inside_and_outside(layer, lambda: [layer(x)]))


@pytest.mark.parametrize("shape", [(9,), (3, 9), (2, 3, 9)])
def test_a_layer_norm_takes_any_shape_that_broadcasts(shape):
    norm, x = LayerNormReLU(1, 9), torch.randn(shape)
    assert_agree(*inside_and_outside(norm, lambda: [norm(x)]))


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
        (lambda x: x.relu() + -1, True, False),
    ],
    ids=["relu", "scaled relu", "a user's code", "sine", "view", "product", "sum"],
)
def test_a_gradient_is_left_out_only_where_a_relu_would_discard_it(source, built_in, skips):
    layer, x = Linear(1, 7, 5_000), torch.randint(-1, 2, (1, 3, 7)).float().requires_grad_()
    gradients = partial(with_gradients, lambda: layer(source(x)), [x])
    with kernels.accelerate(layer, built_in=built_in), launches() as calls:
        fast = gradients()
    assert_agree(fast, gradients())
    assert calls["linear_input_gradient"][0][-2] == skips
