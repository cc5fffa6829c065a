"""Optimisers whose state exists from the start and never moves, as graph capture needs."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from rainbowx import kernels
from rainbowx.kernels.adam import adam_step
from rainbowx.kernels.linear import Factors, for_a_step

ClipScope = Literal["global", "tensor"]


class Optimizer:
    """Clips gradients to an L2 norm of `clip`, over all tensors or each alone, and applies them."""

    def __init__(self, clip: float | None, clip_scope: ClipScope) -> None:
        self.clip, self.clip_scope = clip, clip_scope

    def attach(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.first = [torch.zeros_like(parameter) for parameter in parameters]
        self.second = [torch.zeros_like(parameter) for parameter in parameters]
        if any(p.stride() != m.stride() for p, m in zip(parameters, self.first, strict=True)):
            raise ValueError("A parameter is a view with gaps in memory. Make it contiguous.")
        self.count = torch.zeros((), device=parameters[0].device)

    def state(self) -> dict[str, Tensor]:
        """The live state tensors by name: copy into them to restore."""
        return {
            "count": self.count,
            **{f"first.{index}": moment for index, moment in enumerate(self.first)},
            **{f"second.{index}": moment for index, moment in enumerate(self.second)},
        }

    def minimize(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """Take one step down `loss`. Returns the gradients' global norm before clipping."""
        return self.step(self.gradients(loss), learning_rate)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        with for_a_step(()):
            return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> Tensor:
        """`minimize`, for given `gradients`, which it consumes."""
        pairs = zip(_unshared(gradients), self.parameters, strict=True)
        self.count.add_(1)
        return self._step([_aligned(*pair) for pair in pairs], learning_rate)

    def _step(self, gradients: list[Tensor], learning_rate: Tensor) -> Tensor:
        norms = torch.stack(torch._foreach_norm(gradients))
        norm = torch.linalg.vector_norm(norms)
        divisor = None
        if self.clip is not None and self.clip_scope == "global":
            divisor = _excess(norm, self.clip)
        elif self.clip is not None:
            torch._foreach_div_(gradients, _excess(norms, self.clip).unbind())
        self._apply(gradients, divisor, learning_rate)
        return norm

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        raise NotImplementedError


class Adam(Optimizer):
    """Adam as PyTorch defines it, in one fused pass that also does the global clip."""

    def __init__(
        self,
        eps: float = 1.5e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        clip: float | None = 10.0,
        clip_scope: ClipScope = "global",
    ) -> None:
        super().__init__(clip, clip_scope)
        self.eps, self.betas = eps, betas

    def minimize(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        if not all(map(kernels.accept, self.parameters)):
            return super().minimize(loss, learning_rate)
        with for_a_step(self.parameters) as factored:
            found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        gradients = {p: g for p, g in zip(self.parameters, found, strict=True) if g is not None}
        factored = _multiply_out_shared(factored, gradients)
        states = {s[0]: s for s in zip(self.parameters, self.first, self.second, strict=True)}
        layers = [(own, [states.pop(weight) for weight in own.weights]) for own in factored]
        plain = [
            (_aligned(gradients[p], p) if p in gradients else torch.zeros_like(p), state)
            for p, state in states.items()
        ]
        self.count.add_(1)
        settings = (self.betas, self.eps, self.clip, self.clip_scope == "tensor")
        return adam_step(plain, layers, learning_rate, self.count, *settings)

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        torch._fused_adam_(
            self.parameters,
            gradients,
            self.first,
            self.second,
            [],
            [self.count] * len(gradients),
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )


class CenteredRmsProp(Optimizer):
    """g / √(E[g²] − E[g]² + ε), with ε inside the root as in Mnih et al. 2015 and optax."""

    def __init__(
        self,
        eps: float = 0.01 / 32**2,
        decay: float = 0.95,
        clip: float | None = None,
        clip_scope: ClipScope = "global",
    ) -> None:
        super().__init__(clip, clip_scope)
        self.eps, self.decay = eps, decay

    def _apply(self, gradients: list[Tensor], divisor: Tensor | None, rate: Tensor) -> None:
        if divisor is not None:
            torch._foreach_div_(gradients, divisor)
        torch._foreach_lerp_(self.first, gradients, 1 - self.decay)
        torch._foreach_mul_(self.second, self.decay)
        torch._foreach_addcmul_(self.second, gradients, gradients, 1 - self.decay)
        spread = torch._foreach_addcmul(self.second, self.first, self.first, -1)
        # Rounding can leave the variance of a steady gradient just below zero.
        torch._foreach_clamp_min_(spread, 0.0)
        torch._foreach_add_(spread, self.eps)
        torch._foreach_sqrt_(spread)
        torch._foreach_mul_(gradients, rate)
        torch._foreach_addcdiv_(self.parameters, gradients, spread, -1)


def _unshared(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Autograd gives the terms of a sum one tensor, which a clip in place would shrink twice."""
    owners = {gradient.data_ptr(): index for index, gradient in enumerate(gradients)}
    return [g if owners[g.data_ptr()] == index else g.clone() for index, g in enumerate(gradients)]


def _aligned(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Fused kernels walk a parameter and its gradient in memory order."""
    axes = zip(gradient.stride(), parameter.stride(), parameter.shape, strict=True)
    if all(ours == theirs or size == 1 for ours, theirs, size in axes):
        return gradient.as_strided(parameter.shape, parameter.stride())
    return torch.empty_like(parameter).copy_(gradient)


def _multiply_out_shared(factored: list[Factors], gradients: dict[Tensor, Tensor]) -> list[Factors]:
    """The factors that are their weights' whole gradient. The rest are added to `gradients`."""
    uses = Counter([*gradients, *(weight for own in factored for weight in own.weights)])
    whole = []
    for own in factored:
        if all(uses[weight] == 1 for weight in own.weights):
            whole.append(own)
            continue
        for weight, term in zip(own.weights, own.multiplied(), strict=True):
            gradients[weight] = gradients[weight] + term if weight in gradients else term
    return whole


def _excess(norm: Tensor, limit: float) -> Tensor:
    """What to divide by to bring `norm` down to `limit`, as `clip_grad_norm_` does."""
    return ((norm + 1e-6) / limit).clamp_(min=1)
