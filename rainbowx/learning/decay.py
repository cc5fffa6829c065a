"""Decoupled weight decay (Loshchilov and Hutter 2019), with a separate strength for σ."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rainbowx.learning.optimizers import Optimizer
from rainbowx.nets.heads import LayerNormReLU
from rainbowx.nets.linear import Linear, noisy_layers
from rainbowx.system import torch_internals


class Decaying:
    """After each step of an optimiser, multiplies weights by 1 − learning rate × decay.

    The gradient of a noisy layer's σ is mostly noise, which Adam follows at full pace. So at a high
    learning rate σ drifts up until the noise rivals the weights, unless it decays.

    The optimiser's attributes, such as `clip`, can be read and set on this wrapper too.

    Args:
        optimizer: Takes the steps.
        network: The module whose parameters decay. Frozen ones do not.
        weight_decay: For the weights of dense layers and convolutions, but not biases or norms.
        sigma_decay: For the noisy layers' σ.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        network: nn.Module,
        weight_decay: float = 0.0,
        sigma_decay: float = 0.0,
    ) -> None:
        self.network, self.weight_decay, self.sigma_decay = network, weight_decay, sigma_decay
        self.optimizer = optimizer

    def __getattr__(self, name: str) -> Any:
        if "optimizer" not in vars(self):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "optimizer" in vars(self) and name not in vars(self) and name in vars(self.optimizer):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def minimize(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """The optimiser's `minimize`, then the decay.

        Args:
            loss: A scalar.
            learning_rate: A scalar on the parameters' device.
        """
        grad_norm = self.optimizer.minimize(loss, learning_rate)
        self._shrink(learning_rate)
        return grad_norm

    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> Tensor:
        """The optimiser's `step`, then the decay.

        Args:
            gradients: One for each parameter that is trained.
            learning_rate: A scalar on the parameters' device.
        """
        grad_norm = self.optimizer.step(gradients, learning_rate)
        self._shrink(learning_rate)
        return grad_norm

    @torch.no_grad()
    def _shrink(self, learning_rate: Tensor) -> None:
        modules = list(self.network.modules())
        sigmas = {
            p for layer in noisy_layers(modules) for p in (layer.weight_sigma, layer.bias_sigma)
        }
        # The head keeps its biases as matrices of one row, and a norm may span several axes.
        norms = (m for m in modules if isinstance(m, LayerNormReLU | nn.LayerNorm | nn.RMSNorm))
        vectors = {layer.bias for layer in modules if isinstance(layer, Linear)}
        vectors |= {parameter for norm in norms for parameter in norm.parameters()}
        trained: list[Tensor] = [p for p in self.network.parameters() if p.requires_grad]
        weights = [p for p in trained if p.dim() > 1 and p not in sigmas and p not in vectors]
        groups = (
            (weights, self.weight_decay),
            ([p for p in trained if p in sigmas], self.sigma_decay),
        )
        for parameters, decay in groups:
            if parameters and decay:
                torch_internals.foreach_mul_(parameters, (1 - decay * learning_rate).clamp_(min=0))
