"""From stored observations to what an encoder reads."""

import torch
from torch import Tensor, nn


class InputLayer(nn.Module):
    """Folds a stack's frames into channels or a vector, and gives ``(x - center) * scale * gain``.

    There is a `center` only if it is `centered`, and a `gain` only if it is `ranged`.
    """

    center: Tensor | None
    gain: Tensor | None
    dtype_marker: Tensor

    def __init__(
        self, stack_shape: tuple[int, ...], scale: float, centered: bool, ranged: bool
    ) -> None:
        super().__init__()
        history, *frame_shape = self.stack_shape = stack_shape
        is_grey_image = len(frame_shape) == 2
        self.shape = stack_shape if is_grey_image else (history * frame_shape[0], *frame_shape[1:])
        self.scale = scale
        self.register_buffer("center", torch.zeros(self.shape) if centered else None)
        self.register_buffer("gain", torch.ones(self.shape) if ranged else None)
        # `network.double()` converts buffers, so this one tells which type the encoders expect.
        self.register_buffer("dtype_marker", torch.zeros(()), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """obs [B, history, *frame_shape] -> [B, C, H, W], channels-last in memory, or [B, D]."""
        x = obs.reshape(-1, *self.shape)
        layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
        x = x.to(self.dtype_marker.dtype, memory_format=layout, copy=True)
        if self.center is not None:
            x -= self.center
        if self.scale != 1:
            x *= self.scale
        if self.gain is not None:
            x *= self.gain
        return x

    def set_center(self, mean_frame: Tensor) -> None:
        """Subtract `mean_frame` [*frame_shape] from every frame from now on."""
        assert self.center is not None
        self.center.copy_(mean_frame.expand(self.stack_shape).reshape(self.shape))

    def set_range(self, width: Tensor) -> None:
        """Scale each element so that its `width` [*frame_shape] becomes 2, unless that is 0."""
        assert self.gain is not None
        gain = torch.where(width > 0, 2 / width, 1)
        self.gain.copy_(gain.expand(self.stack_shape).reshape(self.shape))
