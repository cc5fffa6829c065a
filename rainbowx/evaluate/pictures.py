"""Captioned pictures for videos, windows and dashboards. Pictures are RGB uint8 [H, W, 3]."""

from functools import cache, lru_cache
from math import ceil

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rainbowx.envs.gymnasium.pictures import MAX_DARK_LEVEL

MIN_SIDE_PIXELS = 400
BAR_PIXELS, MARGIN_PIXELS, FONT_PIXELS = 28, 8, 15
DARK, LIGHT = (24, 24, 24), (240, 240, 240)


def enlarge(picture: np.ndarray, min_side: int = MIN_SIDE_PIXELS) -> Image.Image:
    """Scaled by a whole number, so that pixels stay sharp."""
    height, width = picture.shape[:2]
    scale = ceil(min_side / max(height, width))
    size = (width * scale, height * scale)
    return Image.fromarray(picture).resize(size, Image.Resampling.NEAREST)


def captioned(picture: np.ndarray, left: str, right: str = "") -> Image.Image:
    """The picture, enlarged, under a bar with a text at each end."""
    image = enlarge(picture)
    whole = Image.new("RGB", (image.width, BAR_PIXELS + image.height))
    whole.paste(_bar(image.width, left, right))
    whole.paste(image, (0, BAR_PIXELS))
    return whole


def contact_sheet(rows: dict[str, np.ndarray]) -> Image.Image:
    """A captioned strip for each batch of frames, [N, H, W] or [N, C, H, W].

    The first batch sets the scale of all: 0 to 255 if it is of bytes, and otherwise its range.
    A grid of small integers, which would be black on that scale, also gets its range.
    """
    first = next(iter(rows.values()))
    is_pixels = first.dtype == np.uint8 and first.max() > MAX_DARK_LEVEL
    low, high = (0, 255) if is_pixels else (float(first.min()), float(first.max()))
    strips = []
    for caption, frames in rows.items():
        levels = ((frames.astype(float) - low) * 255 / (high - low or 1)).clip(0, 255).round()
        channels = levels if levels.ndim == 4 else levels[:, None]
        if channels.shape[1] != 3:
            channels = channels.mean(1, keepdims=True).repeat(3, 1)
        tiles = [enlarge(frame.transpose(1, 2, 0).astype(np.uint8), 160) for frame in channels]
        gaps = ((0, 0), (0, 4), (2, 2), (0, 0))
        strip = np.hstack(list(np.pad(np.array(tiles), gaps, constant_values=DARK[0])))
        strips += [np.asarray(_bar(strip.shape[1], caption, "")), strip]
    return Image.fromarray(np.vstack(strips))


@lru_cache(maxsize=4)
def _bar(width: int, left: str, right: str) -> Image.Image:
    bar = Image.new("RGB", (width, BAR_PIXELS), DARK)
    needed = _font(FONT_PIXELS).getlength(f"{left}  {right}")
    font = _font(max(1, min(FONT_PIXELS, int(FONT_PIXELS * (width - 2 * MARGIN_PIXELS) / needed))))
    draw, middle = ImageDraw.Draw(bar), BAR_PIXELS / 2
    draw.text((MARGIN_PIXELS, middle), left, LIGHT, font, "lm")
    draw.text((width - MARGIN_PIXELS, middle), right, LIGHT, font, "rm")
    return bar


@cache
def _font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(pixels)
