"""The quantile Huber loss, without a table of every value against every goal."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rainbowx import _kernels
from rainbowx.kernels.calls import array, empty, launch


class QuantileHuber(torch.autograd.Function):
    """From values and fractions [M, B, K] and goals [M, B, K′], the loss and the error [M, B]."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, goals: Tensor, fractions: Tensor, kappa: float
    ) -> tuple[Tensor, Tensor]:
        lead = values.shape[:-1]
        losses, errors, ctx.slopes = empty(lead), empty(lead), empty(values.shape)
        given = [array(tensor.flatten(0, 1)) for tensor in (values, goals, fractions)]
        wanted = [array(tensor.flatten(0, 1)) for tensor in (losses, errors, ctx.slopes)]
        launch(_kernels.quantile_loss, torch.get_num_threads(), *given, kappa, *wanted)
        ctx.mark_non_differentiable(errors)
        return losses, errors

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, above: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.slopes * above[..., None], None, None, None
