"""The quantile Huber loss, without a table of every value against every target."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from rainbowx import _kernels
from rainbowx.kernels.calls import (
    Workspace,
    array,
    empty,
    launch,
    needs_plain_backward,
    plain_gradients,
    readable,
)
from rainbowx.learning.returns import Quantile, quantile_huber_loss


def regress(
    workspace: Workspace, returns: Quantile, values: Tensor, targets: Tensor, fractions: Tensor
) -> tuple[Tensor, Tensor] | None:
    """For `Quantile._regress`."""
    if not readable(values, targets, fractions) or targets.requires_grad or fractions.requires_grad:
        return None
    lead, kappa = values.shape[:-1], returns.kappa
    if len(lead) != 2 or targets.shape[:-1] not in (lead, (1, lead[1])) or not kappa >= 0:
        return None
    targets, fractions = targets.expand(*lead, -1), fractions.expand_as(values)
    losses, errors = _QuantileHuber.apply(values, targets, fractions, kappa)
    return losses, losses if returns.priority == "loss" else errors


class _QuantileHuber(torch.autograd.Function):
    """From values and fractions [M, B, K] and targets [M, B, K′], the loss and the error [M, B]."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, targets: Tensor, fractions: Tensor, kappa: float
    ) -> tuple[Tensor, Tensor]:
        lead = values.shape[:-1]
        losses, errors, ctx.slopes = empty(lead), empty(lead), empty(values.shape)
        inputs = [array(tensor.flatten(0, 1)) for tensor in (values, targets, fractions)]
        outputs = [array(tensor.flatten(0, 1)) for tensor in (losses, errors, ctx.slopes)]
        launch(_kernels.quantile_loss, torch.get_num_threads(), *inputs, kappa, *outputs)
        ctx.save_for_backward(values, targets, fractions)
        ctx.kappa = kappa
        ctx.mark_non_differentiable(errors)
        return losses, errors

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        if needs_plain_backward(grad_output):
            plain = partial(quantile_huber_loss, kappa=ctx.kappa)
            return *plain_gradients(plain, ctx.saved_tensors, grad_output), None
        return ctx.slopes * grad_output[..., None], None, None, None
