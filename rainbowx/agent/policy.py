"""From observations to action values and actions."""

from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rainbowx import kernels
from rainbowx.device.watch import Watch
from rainbowx.errors import InputError
from rainbowx.learning.returns import Returns
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network


class Policy(nn.Module):
    """``policy(obs)`` gives the greedy actions of the members' mean values, without noise.

    Args:
        network: The Q-network.
        returns: How its outputs represent a return.
        use_kernels: Whether the CPU uses the C++ kernels.
        use_graphs: Whether a GPU plays evaluation episodes from a CUDA graph.
    """

    def __init__(
        self, network: Network, returns: Returns, use_kernels: bool = True, use_graphs: bool = True
    ) -> None:
        super().__init__()
        self.network, self.returns = network, returns
        self.use_kernels, self.use_graphs = use_kernels, use_graphs

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return next(self.network.head.parameters()).device

    def is_repeatable(self) -> bool:
        """Whether one observation is sure to give the same values. A user's code may not."""
        watch = Watch({"network": self.network, "returns": self.returns}, self.device)
        return watch.built_in and not any(module.training for module in self.network.modules())

    @torch.no_grad()
    def values(
        self, obs: ArrayLike, member: int | None = None, noise: torch.Generator | None = None
    ) -> np.ndarray:
        """The action values [B, A], or [A] for one observation.

        Args:
            obs: [B, history, \\*frame_shape]. The batch axis may be left out, and so may a history
                axis of 1. In that case [1, \\*frame_shape] is one observation.
            member: The ensemble member whose values are wanted, or None for their mean.
            noise: A generator for the noisy layers to draw from, or None for their mean weights.
        """
        check_member(self.network, member)
        tensor = obs if isinstance(obs, Tensor) else torch.from_numpy(np.array(obs, order="C"))
        stack = self.network.input.stack_shape
        lead = _leading_axes(tuple(tensor.shape), stack)
        if lead == (0,):
            return np.empty((0, self.network.actions), np.float32)
        batch = tensor.to(self.device).reshape(-1, *stack)
        with kernels.accelerate(self) if self.use_kernels else nullcontext():
            values = member_values(self.network, self.returns, batch, noise, noisy=True)
        chosen = values.mean(0) if member is None else values[member]
        return chosen.reshape(*lead, -1).cpu().numpy()

    def forward(self, obs: ArrayLike) -> np.ndarray:
        """The greedy int64 actions [B], or one action for one observation.

        Args:
            obs: As for `values`.
        """
        return self.values(obs).argmax(-1)


def check_member(network: Network, member: int | None) -> None:
    count = network.members
    if member is not None and not 0 <= member < count:
        raise InputError(f"There is no member {member}: they are numbered 0 to {count - 1}.")


def member_values(
    network: Network,
    returns: Returns,
    obs: Tensor,
    generator: torch.Generator | None = None,
    noisy: bool = False,
) -> Tensor:
    """obs [B, history, *frame_shape] -> Q [M, B, A]. If `noisy`, each row gets a draw of noise."""
    rows, noise = obs.shape[0], None
    if noisy and generator is not None:
        noise = draw_noise(network.head.layers, rows, generator)
    raw = network(obs, noise, returns.fractions("policy", rows, generator))
    return returns.mean(returns.decode(raw))


def _leading_axes(shape: tuple[int, ...], stack: tuple[int, ...]) -> tuple[int, ...]:
    for tail in (stack, stack[1:]) if stack[0] == 1 else (stack,):
        if shape[-len(tail) :] == tail and len(shape) <= len(tail) + 1:
            return shape[: -len(tail)]
    raise InputError(f"obs has shape {shape}; expected {stack}, or a batch of those.")
