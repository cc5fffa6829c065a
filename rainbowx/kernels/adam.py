"""Adam with its gradient clipping, in one pass over the weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rainbowx import _kernels
from rainbowx.kernels.calls import empty, launch
from rainbowx.kernels.linear import Factors

State = tuple[Tensor, Tensor, Tensor]
"""A parameter and its two moments. They and its gradient have the same strides, and no gaps."""


def adam_step(
    plain: Sequence[tuple[Tensor, State]],
    factored: Sequence[tuple[Factors, Sequence[State]]],
    rate: Tensor,
    count: Tensor,
    betas: tuple[float, float],
    eps: float,
    clip: float | None,
    each_tensor: bool,
) -> Tensor:
    """Take step number `count`, and return the gradients' global norm before clipping.

    Each of `factored` has the state of a layer's means and, if it is noisy, of its σs.
    """
    tensors = [_flat(gradient, *state) for gradient, state in plain]
    layers = [(*own.arrays, _flat(*(t for s in states for t in s))) for own, states in factored]
    norm, threads = empty(()), torch.get_num_threads()
    settings = (rate.float().numpy(), count.numpy(), *betas, eps, clip, each_tensor)
    launch(_kernels.adam, threads, tensors, layers, *settings, norm.numpy())
    changed = [state for _, state in plain] + [state for _, own in factored for state in own]
    torch.autograd.graph.increment_version([state[0] for state in changed])
    return norm


def _flat(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().numpy().ravel("K") for tensor in tensors]
