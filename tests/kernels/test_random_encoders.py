"""Any `nn.Sequential` of convolutions gives inside `accelerate` what it gives outside."""

import random
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from rainbowx.nets.encoders import Residual
from tests.kernels.encoders import (
    HOOKS,
    Built,
    Wrapper,
    check,
    network_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:Using padding=.same")


class Doubling(nn.Sequential):
    def forward(self, x):
        return 2 * super().forward(x)


class DoublingConv(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class ShiftedReLU(nn.ReLU):
    def forward(self, x):
        return super().forward(x) - 0.5


def draw_convolution(rng, channels, first):
    size, stride = rng.choice(
        [(4, 4), (4, 2), (6, 2), (3, 3)] if first else [(3, 1), (2, 1), (3, 2)]
    )
    options = {"kernel_size": size, "stride": stride, "bias": rng.random() < 0.8}
    unusual = [
        {"padding": 1},
        {"padding": 2},
        {"padding": (1, 0)},
        {"padding": "valid"},
        {"padding": "same", "stride": 1},
        {"padding": 1, "padding_mode": rng.choice(["reflect", "replicate", "circular"])},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": (size, 1)},
        {"kernel_size": 1},
        {"stride": (stride, stride + 1)},
    ]
    if rng.random() < (0.2 if first else 0.6):
        options |= rng.choice(unusual)
    kind = DoublingConv if rng.random() < 0.05 else nn.Conv2d
    layer = kind(channels, rng.choice([4, 6, 16]), **options)
    norms = [parametrizations.spectral_norm, parametrizations.weight_norm]
    return rng.choice(norms)(layer) if rng.random() < 0.2 else layer


def draw_pool(rng):
    if rng.random() < 0.15:
        return nn.AvgPool2d(2)
    size, stride, padding = rng.choice([(2, 2, 0), (3, 2, 1), (3, 2, 0), (2, 1, 1), ((2, 3), 1, 0)])
    return nn.MaxPool2d(size, stride, padding, ceil_mode=rng.random() < 0.3)


def draw_activation(rng, in_place):
    if rng.random() < 0.85:
        return nn.ReLU(in_place and rng.random() < 0.5)
    return rng.choice([nn.Tanh, nn.LeakyReLU, nn.ReLU6, nn.Identity, ShiftedReLU])()


def draw_sequential(rng, stack):
    # PyTorch itself refuses a change in place next to a backward hook.
    hook = rng.choice(list(HOOKS)) if rng.random() < 0.3 else ""
    layers, x = [], torch.zeros(1, *stack)
    while len(layers) < rng.randint(2, 8) and min(x.shape[2:]) >= 5:
        convolution = draw_convolution(rng, x.shape[1], first=not layers)
        block = [draw_activation(rng, in_place="backward" not in hook)]
        if rng.random() < 0.3 and min(convolution(x).shape[2:]) >= 3:
            block.insert(rng.randint(0, 1), draw_pool(rng))
        if rng.random() < 0.15:
            block.insert(rng.randint(0, 1), Residual(convolution.out_channels, spectral=False))
        layers += [convolution, *block]
        with torch.no_grad():
            x = nn.Sequential(convolution, *block)(x)
    if rng.random() < 0.4:
        layers += [nn.Flatten(), nn.Linear(x.numel(), 5)]
    for _ in range(rng.randint(0, 2)):
        start = rng.randrange(len(layers))
        stop = rng.randint(start + 1, len(layers))
        nested = rng.choice([nn.Sequential, nn.Sequential, Built, Doubling])
        layers[start:stop] = [nested(*layers[start:stop])]
    sequential = rng.choice([nn.Sequential] * 4 + [Built, Doubling])(*layers)
    if hook:
        modules = [m for name, m in sequential.named_modules() if "parametrizations" not in name]
        HOOKS[hook](rng.choice(modules))
    return sequential


def check_drawn(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    stack = (4, rng.randint(20, 30), rng.randint(20, 30))
    encoder = draw_sequential(rng, stack)
    network = network_of(Wrapper(encoder) if rng.random() < 0.5 else encoder, stack)
    network.train(rng.random() < 0.5)
    return check(network, rng.choice([torch.uint8, torch.float32]))


def test_any_sequential_gives_what_pytorch_gives():
    counts = Counter()
    for seed in range(100):
        try:
            counts[check_drawn(seed)] += 1
        except Exception as error:
            raise AssertionError(f"check_drawn({seed}) fails") from error
    # Without kernels, or with nothing else, the comparison would say little.
    assert min(counts[0], counts[1]) >= 20
    assert min(counts[2], counts[3]) >= 3
