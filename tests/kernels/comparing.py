"""Running one computation on the kernels and in plain PyTorch."""

from contextlib import contextmanager
from copy import deepcopy

import torch

from rainbowx import kernels
from rainbowx.kernels.calls import reported_to


@contextmanager
def launches():
    """Gives a dict that fills with each kernel's name, and the arguments of each call to it."""
    calls = {}
    with reported_to(lambda call: calls.setdefault(call.func.__name__, []).append(call.args)):
        yield calls


def with_gradients(function, leaves):
    """The output, and the gradients of a random projection of it."""
    output = function()
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(output, leaves, direction.to(output.dtype)) if leaves else ()
    return [output, *gradients]


def both_ways(part, function, leaves, kernel):
    """`with_gradients` on the kernels, of which the one named must run, and in plain PyTorch."""
    with kernels.accelerate(part), launches() as calls:
        fast = with_gradients(function, leaves)
    assert kernel in calls
    return fast, with_gradients(function, leaves)


def clear_of_kinks(draw):
    """The first (network, obs) from `draw` whose encoder's gradient no rounding can make jump.

    A jump comes from a ReLU's input near zero, or a near tie in a max-pool. It shows in float64, as
    a bend in the gradient when the weights move both ways by far more than float32 rounds them.
    """
    for _ in range(50):
        network, obs = draw()
        below, middle, above = (_moved_gradient(network, obs, step) for step in (-1e-5, 0, 1e-5))
        if (below + above - 2 * middle).abs().max() <= 1e-6 * middle.abs().max():
            return network, obs
    raise RuntimeError("Every draw came near a kink.")


def _moved_gradient(network, obs, step):
    copy, generator = deepcopy(network).double(), torch.Generator().manual_seed(0)
    leaves = list(copy.encoders.parameters())
    for leaf in leaves:
        leaf.data *= 1 + step * torch.randn(leaf.shape, generator=generator).double()
    _, *gradients = with_gradients(lambda: copy.encode(obs)[0], leaves)
    return torch.cat([gradient.flatten() for gradient in gradients])


def assert_agree(fast, plain):
    for actual, expected in zip(fast, plain, strict=True):
        largest = expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 * (1 + largest))
