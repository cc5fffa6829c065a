"""From observations to action values and actions."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rainbowx.errors import InputError
from rainbowx.learning.returns import Returns
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network


class Policy(nn.Module):
    """``policy(obs)`` gives the greedy actions of the members' mean values, without noise."""

    def __init__(self, network: Network, returns: Returns) -> None:
        super().__init__()
        self.network, self.returns = network, returns

    @property
    def device(self) -> torch.device:
        return self.network.head.layers[0].weight.device

    def member_values(
        self, obs: Tensor, generator: torch.Generator | None = None, noisy: bool = False
    ) -> Tensor:
        """obs [B, history, *frame_shape] -> Q [M, B, A]. If `noisy`, each row has its own draw."""
        rows, noise = obs.shape[0], None
        if noisy and generator is not None:
            noise = draw_noise(self.network.head.layers, rows, generator)
        raw = self.network(obs, noise, self.returns.fractions("policy", rows, generator))
        return self.returns.mean(self.returns.decode(raw))

    @torch.no_grad()
    def values(
        self, obs: ArrayLike, member: int | None = None, noise: torch.Generator | None = None
    ) -> np.ndarray:
        """Q [B, A] for obs [B, history, *frame_shape], of one member or the mean of all.

        The batch axis may be left out, and so may a history axis of 1; [1, *frame_shape] is then
        one observation. With a generator as `noise`, noisy layers draw from it.
        """
        count = self.network.members
        if member is not None and not 0 <= member < count:
            raise InputError(f"There is no member {member}: they are numbered 0 to {count - 1}.")
        tensor = obs if isinstance(obs, Tensor) else torch.from_numpy(np.array(obs, order="C"))
        stack = self.network.input.stack_shape
        lead = _leading_axes(tuple(tensor.shape), stack)
        if lead == (0,):
            return np.empty((0, self.network.actions), np.float32)
        values = self.member_values(tensor.to(self.device).reshape(-1, *stack), noise, True)
        chosen = values.mean(0) if member is None else values[member]
        return chosen.reshape(*lead, -1).cpu().numpy()

    def forward(self, obs: ArrayLike) -> np.ndarray:
        """int64 actions [B], or one action for one observation."""
        return self.values(obs).argmax(-1)


def _leading_axes(shape: tuple[int, ...], stack: tuple[int, ...]) -> tuple[int, ...]:
    for tail in (stack, stack[1:]) if stack[0] == 1 else (stack,):
        if shape[-len(tail) :] == tail and len(shape) <= len(tail) + 1:
            return shape[: -len(tail)]
    raise InputError(f"obs has shape {shape}; expected {stack}, or a batch of those.")
