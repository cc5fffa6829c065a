"""From what an environment's `render` returns to RGB bytes."""

from typing import Any

import numpy as np

from rainbowx.envs.spaces import MisfitError, as_numbers

CHANNEL_COUNTS = (1, 3, 4)
MAX_DARK_LEVEL = 15
"""A picture with nothing brighter would look black on the scale of bytes."""


class PictureConverter:
    """Converts one environment's pictures.

    Unless they are bytes, their scale is the first of 0..1, -1..1 and 0..255 that suits every
    picture so far, or else their whole range. Judging each alone would make a video flicker.
    """

    def __init__(self) -> None:
        self._least = self._most = 0.0

    def convert(self, rendered: Any) -> np.ndarray:
        """uint8 [H, W, 3] from [H, W], or from 1, 3 or 4 channels on the last or the first axis."""
        try:
            image = np.atleast_3d(given := as_numbers(rendered))
        except MisfitError as error:
            raise ValueError(f"its picture{error}") from None
        if image.shape[-1] not in CHANNEL_COUNTS:
            image = np.moveaxis(image, 0, -1)
        if given.ndim not in (2, 3) or image.shape[-1] not in CHANNEL_COUNTS or not image.size:
            raise ValueError(f"its picture has the shape {given.shape}, not (height, width, 3)")
        image = image[..., :3] if image.dtype == np.uint8 else self._levels(image[..., :3])
        return np.array(np.broadcast_to(image, (*image.shape[:2], 3)), np.uint8, order="C")

    def _levels(self, image: np.ndarray) -> np.ndarray:
        image = np.nan_to_num(image.astype(float), posinf=0, neginf=0)
        least = self._least = min(self._least, image.min())
        most = self._most = max(self._most, image.max())
        scales = [(0, 1), (-1, 1), *[(0, 255)] * bool(most > MAX_DARK_LEVEL), (least, most)]
        # Interpolation and shading often overshoot a range a little.
        low, high = next(
            (low, high)
            for low, high in scales
            if low - (high - low) / 10 <= least and most <= high + (high - low) / 10
        )
        return ((image - low) * 255 / (high - low)).clip(0, 255).round()
