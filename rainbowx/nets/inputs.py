"""From stored observations to what an encoder reads."""

from functools import cached_property

import torch
from torch import Tensor, nn

from rainbowx.kernels.convolution import Patches, Stages, find_patches


class Inputs:
    """A batch of observations, converted at most once however many networks read it."""

    def __init__(self, raw: Tensor, center: Tensor | None, scale: float, own: bool = False) -> None:
        self.raw = raw
        """[B, C, H, W] or [B, D], as stored."""
        self.center = center
        self.scale = scale
        self._own = own  # Whether an encoder may change `raw` in place.
        self._patches: dict[Stages, Patches] = {}

    @cached_property
    def values(self) -> Tensor:
        """``(raw - center) * scale`` in float32; images are channels-last in memory."""
        layout = torch.channels_last if self.raw.dim() == 4 else torch.contiguous_format
        changed = self.center is not None or self.scale != 1
        values = self.raw.to(torch.float32, memory_format=layout, copy=changed or not self._own)
        if self.center is not None:
            values.sub_(self.center)
        return values if self.scale == 1 else values.mul_(self.scale)

    def patches(self, stages: Stages) -> Patches:
        """The same for the CPU's convolution kernel, which converts only what it needs."""
        if stages not in self._patches:
            self._patches[stages] = find_patches(self.raw, self.center, self.scale, stages)
        return self._patches[stages]


class InputLayer(nn.Module):
    """Folds a stack's frames into channels (or one vector), then centres and scales it."""

    center: Tensor | None
    gain: Tensor | None

    def __init__(
        self,
        history: int,
        frame_shape: tuple[int, ...],
        scale: float,
        centered: bool,
        ranged: bool = False,
    ) -> None:
        super().__init__()
        self.stack_shape = (history, *frame_shape)
        if len(frame_shape) == 2:
            self.shape = self.stack_shape
        else:
            self.shape = (history * frame_shape[0], *frame_shape[1:])
        self.scale = scale
        self.register_buffer("center", torch.zeros(self.shape) if centered else None)
        self.register_buffer("gain", torch.ones(self.shape) if ranged else None)

    def forward(self, obs: Tensor) -> Inputs:
        """obs: [B, history, *frame_shape]."""
        inputs = Inputs(obs.reshape(-1, *self.shape), self.center, self.scale)
        return inputs if self.gain is None else Inputs(inputs.values.mul_(self.gain), None, 1, True)

    def set_center(self, mean_frame: Tensor) -> None:
        """Subtract `mean_frame` [*frame_shape] from every frame from now on."""
        assert self.center is not None
        self.center.copy_(mean_frame.expand(self.stack_shape).reshape(self.shape))

    def set_range(self, width: Tensor) -> None:
        """Stretch each number to a range of 2 from its `width` [*frame_shape], unless that is 0."""
        assert self.gain is not None
        gain = torch.where(width > 0, 2 / width, 1)
        self.gain.copy_(gain.expand(self.stack_shape).reshape(self.shape))
