import pytest
import torch
from torch import nn

from rainbowx.nets.encoders import impala_encoder


@pytest.mark.parametrize(
    ("shape", "pool"), [((84, 84), 6), ((36, 40), 3), ((84, 64), 6), ((84, 84), 4)]
)
def test_impala_ends_in_the_windows_of_an_adaptive_pool(shape, pool):
    encoder, x = impala_encoder((4, *shape), 1, False, pool), torch.randn(2, 4, *shape)
    assert torch.equal(encoder(x), nn.AdaptiveMaxPool2d(pool)(encoder[:-1](x)))
