"""Adam with its gradient clipping, in two passes over memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rainbowx import _kernels


def adam_step(
    gradients: Sequence[Tensor],
    state: Sequence[Tensor],
    rate: float,
    betas: tuple[float, float],
    eps: float,
    count: float,
    clip: float | None,
    each_tensor: bool,
) -> Tensor:
    """Take step number `count`, and return the gradients' global norm before clipping.

    `state` is the parameters, then the first moments, then the second. All that belongs to one
    parameter has the same strides, and no gaps. Call it with autograd off.
    """
    flat = [tensor.numpy().ravel("K") for tensor in (*gradients, *state)]
    total, threads = len(gradients), torch.get_num_threads()
    norm = _kernels.adam(
        threads, flat[:total], flat[total:], rate, *betas, eps, count, clip, each_tensor
    )
    torch.autograd.graph.increment_version(state[:total])
    return torch.scalar_tensor(norm, dtype=torch.float32)
