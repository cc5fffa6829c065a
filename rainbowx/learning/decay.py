"""Decoupled weight decay, with a strength of its own for the noisy layers' σ."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rainbowx.learning.optimizers import Optimizer


class Decaying(Optimizer):
    """After each step of `optimizer`, `network`'s weights lose the share learning rate × decay.

    `weight_decay` is for the weights of dense layers and convolutions, and `sigma_decay` for σ.
    The gradient of σ is mostly noise, which Adam follows at full pace, so at a high learning rate
    σ drifts up until the noise rivals the weights.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        network: nn.Module,
        weight_decay: float = 0.0,
        sigma_decay: float = 0.0,
    ) -> None:
        super().__init__(optimizer.clip, optimizer.clip_scope)
        self._optimizer, self._network = optimizer, network
        self.weight_decay, self.sigma_decay = weight_decay, sigma_decay

    def attach(self, parameters: Sequence[Tensor]) -> None:
        inner = self._optimizer
        inner.attach(parameters)
        self.parameters, self.count = inner.parameters, inner.count
        self.first, self.second = inner.first, inner.second
        self._groups: dict[float, list[Tensor]] = {}
        for name, parameter in self._network.named_parameters():
            # The head keeps its biases and norms as matrices of one row.
            vector = parameter.dim() < 2 or name.endswith("bias") or ".norms." in name
            decay = 0 if vector else self.weight_decay
            if name.endswith("_sigma"):
                decay = self.sigma_decay
            if decay and parameter.requires_grad:
                self._groups.setdefault(decay, []).append(parameter)

    def minimize(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        norm = self._optimizer.minimize(loss, learning_rate)
        self._shrink(learning_rate)
        return norm

    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> Tensor:
        norm = self._optimizer.step(gradients, learning_rate)
        self._shrink(learning_rate)
        return norm

    @torch.no_grad()
    def _shrink(self, learning_rate: Tensor) -> None:
        for decay, parameters in self._groups.items():
            torch._foreach_mul_(parameters, (1 - decay * learning_rate).clamp_(min=0))
