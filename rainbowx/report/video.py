"""MP4 and GIF files, encoded as their pictures come, so that length costs no memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from io import BytesIO
from itertools import takewhile
from pathlib import Path
from typing import IO

import av
import numpy as np
from PIL import Image

from rainbowx.storage import replacing

Show = Callable[[Image.Image], None]


@contextmanager
def recording(path: Path, frames_per_second: float) -> Iterator[Show]:
    """Gives a function that adds a picture. The file appears only if the block ends well."""
    encoder = _gif if path.suffix.lower() == ".gif" else _mp4
    with replacing(path) as file, encoder(file, frames_per_second) as add:
        yield add


def opening_as_gif(path: Path, seconds: float) -> tuple[bytes, tuple[int, int]]:
    """The start of an MP4 file as a GIF, with its width and height."""
    content = BytesIO()
    with av.open(path.absolute()) as source:
        stream = source.streams.video[0]
        with _gif(content, float(stream.guessed_rate or 30)) as add:
            for frame in takewhile(lambda frame: frame.time < seconds, source.decode(stream)):
                add(frame.to_image())
        return content.getvalue(), (stream.width, stream.height)


@contextmanager
def _mp4(file: IO[bytes], frames_per_second: float) -> Iterator[Show]:
    with av.open(file, "w", "mp4") as container:
        rate = Fraction(frames_per_second).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        stream.pix_fmt = "yuv420p"  # The only format that every browser plays.

        def add(image: Image.Image) -> None:
            # That format needs even sides.
            image = image.crop((0, 0, *(side + side % 2 for side in image.size)))
            if not stream.codec_context.is_open:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")))

        yield add
        container.mux(stream.encode())


@contextmanager
def _gif(file: IO[bytes], frames_per_second: float) -> Iterator[Show]:
    """GIF counts in hundredths of a second, and browsers slow down pictures that last only one."""
    last_delay = str(max(2, round(100 / frames_per_second)))
    with av.open(file, "w", "gif", options={"final_delay": last_delay}) as container:
        stream = container.add_stream("gif", 100)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = "pal8"
        given, next_time = 0, 0

        def add(image: Image.Image) -> None:
            nonlocal given, next_time
            time, given = round(given * 100 / frames_per_second), given + 1
            if time < next_time:
                return
            if not stream.codec_context.is_open:
                stream.width, stream.height = image.size
            frame = _paletted(image.resize((stream.width, stream.height)))
            frame.pts, next_time = time, time + 2
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


def _paletted(image: Image.Image) -> av.VideoFrame:
    indexed = image.quantize(method=Image.Quantize.FASTOCTREE)
    colors = np.reshape(indexed.getpalette() or [], (-1, 3))
    argb = np.full((256, 4), 255, np.uint8)
    argb[: len(colors), 1:] = colors
    return av.VideoFrame.from_ndarray((np.asarray(indexed), argb), "pal8")  # type: ignore[arg-type]
