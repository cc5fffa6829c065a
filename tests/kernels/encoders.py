"""Encoders such as users write, and their comparison with plain PyTorch."""

from copy import deepcopy

import torch
from torch import nn

from rainbowx import kernels
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.kernels.comparing import (
    assert_agree,
    clear_of_kinks,
    launches,
    with_gradients,
)

STACK = (4, 36, 36)


class Wrapper(nn.Module):
    """A user's encoder, with steps before and after its `nn.Sequential`."""

    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, x):
        return self.layers(x * 2 - 1) + 1


class Built(nn.Sequential):
    """A subclass that changes nothing."""


HOOKS = {
    "forward": lambda m: m.register_forward_hook(lambda _, x, y: y * 0.5 - 0.25),
    "pre-forward": lambda m: m.register_forward_pre_hook(lambda _, x: x[0] - 0.25),
    "backward": lambda m: m.register_full_backward_hook(
        lambda _, grads, __: tuple(None if g is None else 3 * g for g in grads)
    ),
    "pre-backward": lambda m: m.register_full_backward_pre_hook(lambda _, grads: (3 * grads[0],)),
}


def nature():
    return nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 16), nn.ReLU()),
    )


def network_of(encoder, stack=STACK):
    return Network(stack, 2, lambda _: encoder, HeadShape(4), 1, input_scale=1 / 64)


def observations(stack=STACK, dtype=torch.uint8):
    """Mostly a still background, so that receptive fields repeat."""
    shape = (3, *stack)
    return torch.where(torch.rand(shape) < 0.2, torch.randint(256, shape), 64).to(dtype)


def check(network, dtype=torch.uint8):
    """Compare with plain PyTorch, and give the number of convolutions that the kernel computed."""
    _, obs = clear_of_kinks(lambda: (network, observations(network.input.stack_shape, dtype)))
    results = []
    for copy, accelerates in ((deepcopy(network), False), (network, True)):
        leaves = [p for p in copy.encoders.parameters() if p.requires_grad]
        with kernels.accelerate(*[copy] * accelerates), launches() as calls:
            encoded = with_gradients(lambda copy=copy: copy.encode(obs)[0], leaves)
            with torch.no_grad():
                results.append([*encoded, *copy.encode(obs), *copy.buffers()])
    plain, fast = results
    assert_agree(fast, plain)
    return sum(len(gradients) // 2 for *_, gradients in calls.get("backward", []))
