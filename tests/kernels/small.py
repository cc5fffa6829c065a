"""Small parts that have a use for every kernel."""

from functools import partial

import torch
from torch import nn

from rainbowx.learning.optimizers import Adam
from rainbowx.nets.encoders import conv_encoder, impala_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network

CONVOLUTIONS = partial(conv_encoder, layers=[(4, 4, 4), (3, 2, 1)])
RATE = torch.tensor(0.01)


def network_of(encoder=CONVOLUTIONS, centered=False):
    return Network((4, 12, 12), 2, encoder, HeadShape(8, layer_norm=True), 3, centered=centered)


def observations():
    return torch.randint(256, (2, 4, 12, 12), dtype=torch.uint8)


def residual_encoder(shape):
    return impala_encoder(shape, 1, spectral=False, pool=None)[:3].append(nn.ReLU())


class Ascending(Adam):
    def step(self, gradients, learning_rate):
        return super().step([-gradient for gradient in gradients], learning_rate)
