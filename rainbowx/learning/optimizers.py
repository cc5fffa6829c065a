"""Optimisers whose state exists before the first step and stays in place, as a CUDA graph needs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rainbowx.config import agent as settings
from rainbowx.system import torch_internals

_ADAM = settings.AdamOptimizer.model_construct()
_RMSPROP = settings.RmsPropOptimizer.model_construct()


class Moments(NamedTuple):
    """What an optimiser keeps for one parameter."""

    exp_avg: Tensor
    """The moving average of the gradient."""
    exp_avg_sq: Tensor
    """The moving average of its square."""
    step: Tensor
    """The number of steps that the parameter has taken."""


class Optimizer:
    """The base of the optimisers: it takes the gradients and clips them.

    Args:
        clip: The largest L2 norm of the gradients, or None.
        clip_scope: Whether that is the "global" norm of all tensors, or the norm of each "tensor".

    Attributes:
        parameters: Those that are trained.
        state: The `Moments` of each parameter that has ever been trained.
    """

    def __init__(self, clip: float | None, clip_scope: settings.ClipScope) -> None:
        self.clip, self.clip_scope = clip, clip_scope
        self.parameters: list[Tensor] = []
        self.state: dict[Tensor, Moments] = {}
        self._layouts: list[object] = []

    def attach(self, parameters: Sequence[Tensor]) -> None:
        """Train these parameters from now on. One that was trained before keeps its moments.

        Args:
            parameters: All of the model's. Those that require no gradient are left as they are.
        """
        self.parameters = [p for p in parameters if p.requires_grad]
        if not self.parameters:
            raise ValueError("Every parameter is frozen, so there is nothing to train.")
        self.state = {
            p: self.moments_of(p) for p in parameters if p.requires_grad or p in self.state
        }
        # The counts are views of one tensor, so that one operation advances them all.
        self._steps = torch.stack([self.state[p].step for p in self.parameters])
        for parameter, step in zip(self.parameters, self._steps, strict=True):
            self.state[parameter] = self.state[parameter]._replace(step=step)

    def follow(self, parameters: Sequence[Tensor]) -> None:
        """Call `attach` if the parameters differ from the last call's in anything but their values.

        Args:
            parameters: All of the model's.
        """
        layouts: list[object] = [(id(p), p.requires_grad, _layout(p)) for p in parameters]
        if layouts != self._layouts:
            self.attach(parameters)
            self._layouts = layouts

    def moments_of(self, parameter: Tensor) -> Moments:
        """A parameter's moments, laid out in memory as it is. They are zero if it is new.

        Args:
            parameter: Any of the model's.
        """
        old = self.state.get(parameter)
        if old is not None and _layout(old.exp_avg) == _layout(parameter):
            return old
        zeros = (torch.zeros_like(parameter), torch.zeros_like(parameter))
        moments = Moments(*zeros, torch.zeros((), dtype=torch.float32, device=parameter.device))
        if moments.exp_avg.stride() != parameter.stride():
            raise ValueError("A parameter is a view with gaps in memory. Make it contiguous.")
        if old is not None and old.exp_avg.shape == parameter.shape:
            for tensor, values in zip(moments, old, strict=True):
                tensor.copy_(values)
        return moments

    def minimize(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """Take one step down the loss, and return the gradients' global norm before clipping.

        Args:
            loss: A scalar.
            learning_rate: A scalar on the parameters' device.
        """
        return self.step(self.gradients(loss), learning_rate)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """The gradient of each of `parameters`.

        Args:
            loss: A scalar.
        """
        if not any(map(torch_internals.has_accumulation_hooks, self.parameters)):
            return torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        # Such hooks run only when `backward` writes `grad`, which otherwise is needless work.
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=self.parameters)
        return [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> Tensor:
        """Clip and apply gradients, and return their global norm before clipping.

        Args:
            gradients: One for each of `parameters`. They may be overwritten.
            learning_rate: A scalar on the parameters' device.
        """
        gradients = list(map(laid_out_like, _unshared(gradients), self.parameters))
        norms = torch.stack(torch_internals.foreach_norm(gradients))
        norm, divisor = torch.linalg.vector_norm(norms), None
        if self.clip is not None and self.clip_scope == "global":
            divisor = _clip_divisor(norm, self.clip)
        elif self.clip is not None:
            torch_internals.foreach_div_(gradients, _clip_divisor(norms, self.clip).unbind())
        self.count_step()
        self._apply(gradients, divisor, learning_rate)
        return norm

    def count_step(self) -> None:
        """Advance the `step` of every parameter that is trained."""
        self._steps.add_(1)

    def _moment_lists(self) -> tuple[list[Tensor], ...]:
        return tuple(map(list, zip(*(self.state[p] for p in self.parameters), strict=True)))

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        raise NotImplementedError


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015), as `torch.optim.Adam` computes it.

    Args:
        eps: Added to the root of the second moment.
        betas: The decay rates of the two moments.
        clip: The largest L2 norm of the gradients, or None.
        clip_scope: Whether that is the "global" norm of all tensors, or the norm of each "tensor".
    """

    def __init__(
        self,
        eps: float = _ADAM.eps,
        betas: tuple[float, float] = _ADAM.betas,
        clip: float | None = _ADAM.clip,
        clip_scope: settings.ClipScope = _ADAM.clip_scope,
    ) -> None:
        super().__init__(clip, clip_scope)
        self.eps, self.betas = eps, betas

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        exp_avgs, exp_avg_sqs, steps = self._moment_lists()
        torch_internals.fused_adam_(
            self.parameters,
            gradients,
            exp_avgs,
            exp_avg_sqs,
            [],
            steps,
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=None if divisor is None else divisor.float(),
        )


class CenteredRmsProp(Optimizer):
    """Steps of g / √(E[g²] − E[g]² + ε), with ε inside the root (Graves 2013; Mnih et al. 2015).

    Args:
        eps: Added to the variance.
        decay: The decay rate of both moments.
        clip: The largest L2 norm of the gradients, or None.
        clip_scope: Whether that is the "global" norm of all tensors, or the norm of each "tensor".
    """

    def __init__(
        self,
        eps: float = _RMSPROP.eps,
        decay: float = _RMSPROP.decay,
        clip: float | None = _RMSPROP.clip,
        clip_scope: settings.ClipScope = _RMSPROP.clip_scope,
    ) -> None:
        super().__init__(clip, clip_scope)
        self.eps, self.decay = eps, decay

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        exp_avgs, exp_avg_sqs, _ = self._moment_lists()
        if divisor is not None:
            torch_internals.foreach_div_(gradients, divisor)
        torch_internals.foreach_lerp_(exp_avgs, gradients, 1 - self.decay)
        torch_internals.foreach_mul_(exp_avg_sqs, self.decay)
        torch_internals.foreach_addcmul_(exp_avg_sqs, gradients, gradients, 1 - self.decay)
        denominators = torch_internals.foreach_addcmul(exp_avg_sqs, exp_avgs, exp_avgs, -1)
        # Rounding can leave the variance of a steady gradient just below zero.
        torch_internals.foreach_clamp_min_(denominators, 0.0)
        torch_internals.foreach_add_(denominators, self.eps)
        torch_internals.foreach_sqrt_(denominators)
        torch_internals.foreach_mul_(gradients, rate)
        torch_internals.foreach_addcdiv_(self.parameters, gradients, denominators, -1)


def laid_out_like(gradient: Tensor, parameter: Tensor) -> Tensor:
    """A fused step walks a parameter and its gradient in memory order, so they must agree on it."""
    axes = zip(gradient.stride(), parameter.stride(), parameter.shape, strict=True)
    if all(stride == wanted or size == 1 for stride, wanted, size in axes):
        return gradient.as_strided(parameter.shape, parameter.stride())
    return torch.empty_like(parameter).copy_(gradient)


def _layout(tensor: Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _unshared(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Autograd gives the terms of a sum one tensor, which a clip in place would shrink twice."""
    last_user = {gradient.data_ptr(): index for index, gradient in enumerate(gradients)}
    return [g if last_user[g.data_ptr()] == i else g.clone() for i, g in enumerate(gradients)]


def _clip_divisor(norm: Tensor, limit: float) -> Tensor:
    """What to divide by to bring `norm` down to `limit`, as `clip_grad_norm_` does."""
    return ((norm + 1e-6) / limit).clamp_(min=1)
