"""MP4 and GIF files. Pictures are encoded one by one, so a long video takes no more memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from io import BytesIO
from itertools import count, takewhile
from math import ceil
from pathlib import Path
from typing import IO

import av
import numpy as np
from PIL import Image, ImageChops
from PIL.GifImagePlugin import getdata, getheader

from rainbowx.store.files import replacing

MAX_GIF_FPS = 50
"""Browsers slow down a GIF that is any faster."""
GIF_COLORS = 256

Show = Callable[[Image.Image], None]


@contextmanager
def recording(path: Path, fps: float) -> Iterator[Show]:
    """Gives a function that adds a picture. No file appears if the block raises."""
    encoder = _gif if path.suffix.lower() == ".gif" else _mp4
    with replacing(path) as file, encoder(file, fps) as add:
        yield add


def opening_as_gif(path: Path, seconds: float) -> bytes:
    """The first `seconds` of an MP4 file, as a GIF."""
    content = BytesIO()
    with av.open(path.absolute()) as source:
        stream = source.streams.video[0]
        with _gif(content, float(stream.guessed_rate or 30)) as add:
            for frame in takewhile(lambda f: (f.time or 0) < seconds, source.decode(stream)):
                add(frame.to_image())
    return content.getvalue()


@contextmanager
def _mp4(file: IO[bytes], fps: float) -> Iterator[Show]:
    with av.open(file, "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        stream.codec_context.pix_fmt = "yuv420p"  # The only format that every browser plays.

        def add(image: Image.Image) -> None:
            # That format needs even sides.
            width, height = (side + side % 2 for side in image.size)
            image = image.crop((0, 0, width, height))
            if not stream.codec_context.is_open:
                stream.codec_context.width, stream.codec_context.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")))

        yield add
        container.mux(stream.encode())


@contextmanager
def _gif(file: IO[bytes], fps: float) -> Iterator[Show]:
    """Each picture holds only the pixels that differ from the one before.

    On Atari, Pillow's `save_all` and PyAV both write files several times as large, and Pillow also
    holds every picture in memory.
    """
    stride = ceil(fps / MAX_GIF_FPS)
    numbers, shown = count(), None

    def add(image: Image.Image) -> None:
        nonlocal shown
        if (number := next(numbers)) % stride:
            return
        if shown is None:
            box, unchanged = (0, 0, *image.size), None
        else:
            image = image.resize(shown.size)
            difference = ImageChops.difference(image, shown)
            box = difference.getbbox() or (0, 0, 1, 1)
            red, green, blue = map(np.asarray, difference.crop(box).split())
            unchanged = Image.fromarray(red | green | blue == 0)
        indexed = image.crop(box).quantize(GIF_COLORS - 1, Image.Quantize.FASTOCTREE)
        # Every picture stores a palette, so keep it to the colours used and a transparent one.
        transparent = int(np.asarray(indexed).max()) + 1
        indexed.putpalette(bytes(indexed.getpalette() or [])[: 3 * transparent] + bytes(3))
        if unchanged is None:
            file.writelines(getheader(indexed.copy(), info={"loop": 0})[0])
        else:
            indexed.paste(transparent, mask=unchanged)
        # GIF counts in hundredths of a second. Rounding each duration would let the pace drift.
        start, end = (round(100 * n / fps) for n in (number, number + stride))
        layer = {"transparency": transparent, "disposal": 1, "include_color_table": True}
        file.writelines(getdata(indexed, box[:2], duration=10 * (end - start), **layer))
        shown = image

    yield add
    file.write(b";")
