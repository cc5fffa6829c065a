"""From observations to action values and actions."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rainbowx import kernels
from rainbowx.device.watch import Watch
from rainbowx.envs import spaces
from rainbowx.envs.interface import ObservationSpec
from rainbowx.envs.readers import ImageReader
from rainbowx.errors import InputError
from rainbowx.learning.returns import Returns
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network

FRAME_HINT = "policy.spec.frame turns one of the environment's observations into a frame."


class Policy(nn.Module):
    """``policy(obs)`` gives the greedy actions of the members' mean values, without noise.

    Args:
        network: The Q-network.
        returns: How its outputs represent a return.
        use_kernels: Whether the CPU uses the C++ kernels.
        use_graphs: Whether a GPU plays evaluation episodes from a CUDA graph.
        spec: The environment's spaces. Without them, actions are numbered from 0.
    """

    def __init__(
        self,
        network: Network,
        returns: Returns,
        use_kernels: bool = True,
        use_graphs: bool = True,
        spec: ObservationSpec | None = None,
    ) -> None:
        super().__init__()
        self.network, self.returns, self.spec = network, returns, spec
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
        self, obs: Any, member: int | None = None, noise: torch.Generator | None = None
    ) -> np.ndarray:
        """The action values [B, A], or [A] for one observation.

        Args:
            obs: [B, history, \\*frame_shape]. The batch axis may be left out, and so may a history
                axis of 1. In that case [1, \\*frame_shape] is one observation. With a history of 1,
                it may also be one observation as the environment gives it.
            member: The ensemble member whose values are wanted, or None for their mean.
            noise: A generator for the noisy layers to draw from, or None for their mean weights.
        """
        check_member(self.network, member)
        if self.spec is not None:
            obs = _as_frames(obs, self.spec)
        tensor = obs if isinstance(obs, Tensor) else torch.from_numpy(np.array(obs, order="C"))
        stack = self.network.input.stack_shape
        if (lead := _leading_axes(shape := tuple(tensor.shape), stack)) is None:
            hint = f" {FRAME_HINT}" if self.spec and self.spec.reader else ""
            raise InputError(f"obs has shape {shape}; expected {stack}, or a batch of those.{hint}")
        if lead == (0,):
            return np.empty((0, self.network.actions), np.float32)
        batch = tensor.to(self.device).reshape(-1, *stack)
        with kernels.accelerate(self) if self.use_kernels else nullcontext():
            values = member_values(self.network, self.returns, batch, noise, noisy=True)
        chosen = values.mean(0) if member is None else values[member]
        return chosen.reshape(*lead, -1).cpu().numpy()

    def forward(self, obs: Any) -> Any:
        """The environment's greedy action, or a batch of them, as a Gymnasium vector takes it.

        Args:
            obs: As for `values`.
        """
        best = self.values(obs).argmax(-1)
        return best if self.spec is None else self.spec.action(best)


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


def _as_frames(obs: Any, spec: ObservationSpec) -> Any:
    """Frames, once it is sure that training could have seen their values."""
    try:
        if spec.history == 1 and _is_unread(obs, spec):
            return spec.frame(obs)
        if isinstance(obs, Tensor) and (obs.dtype == torch.uint8 or not obs.is_cpu):
            return obs  # Looking at its values would make the host wait for the device.
        array = spaces.as_numbers(obs)
        spaces.require_fit(array, spec.dtype, f"this model's {spec.dtype} frames")
    except spaces.MisfitError as error:
        raise InputError(f"obs{error}.") from None
    is_one_hot = spec.reader is not None and isinstance(spec.reader.space, spaces.Discrete)
    # A batch of n observations of Discrete(n) has the shape of one frame.
    if is_one_hot and array.shape == spec.frame_shape and array[array != 0].tolist() != [1]:
        raise InputError(f"obs is not a one-hot frame. {FRAME_HINT}")
    return array


def _is_unread(obs: Any, spec: ObservationSpec) -> bool:
    """Whether `obs` is an observation as the environment gives it, rather than frames."""
    if (reader := spec.reader) is None:
        return False
    if not isinstance(reader.space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return isinstance(obs, Mapping | tuple | str)
    shape, own = getattr(obs, "shape", None) or spaces.as_numbers(obs).shape, reader.space.shape
    if isinstance(reader, ImageReader) and reader.channels_last and own == spec.frame_shape:
        # A cube, such as 10×10×10, has one shape whichever axis its channels are on.
        if shape[1:] == own and shape[0] > 1:
            raise InputError(
                f"obs has shape {tuple(shape)}, which could be observations or frames. Pass one "
                "observation at a time, or frames with their history axis."
            )
        return shape == own
    return shape == own and _leading_axes(own, (1, *spec.frame_shape)) is None


def _leading_axes(shape: tuple[int, ...], stack: tuple[int, ...]) -> tuple[int, ...] | None:
    for tail in (stack, stack[1:]) if stack[0] == 1 else (stack,):
        if shape[-len(tail) :] == tail and len(shape) <= len(tail) + 1:
            return shape[: -len(tail)]
    return None
