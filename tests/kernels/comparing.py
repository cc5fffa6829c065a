"""Running one computation on the kernels and in plain PyTorch."""

from contextlib import contextmanager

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
    return [output, *(torch.autograd.grad(output, leaves, direction) if leaves else ())]


def both_ways(part, function, leaves, kernel):
    """`with_gradients` on the kernels, of which the one named must run, and in plain PyTorch."""
    with kernels.accelerate(part), launches() as calls:
        fast = with_gradients(function, leaves)
    assert kernel in calls
    return fast, with_gradients(function, leaves)


def assert_agree(fast, plain):
    for actual, expected in zip(fast, plain, strict=True):
        largest = expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 * (1 + largest))
