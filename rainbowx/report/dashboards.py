"""TensorBoard and Weights & Biases, each fed the rows of ``metrics.jsonl``.

When either opens, its `next_row` is the index of the first row that it does not have yet.
"""

import secrets
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from textwrap import indent
from time import time
from typing import Any

from PIL import Image

from rainbowx.config.run import Wandb
from rainbowx.config.text import format_yaml
from rainbowx.errors import InputError
from rainbowx.store.files import write_atomically, writing
from rainbowx.store.metrics import Row


@dataclass
class Media:
    """What may go with an evaluation's row. `gif` is the start of `video`, for TensorBoard."""

    video: Path | None = None
    gif: bytes | None = None
    frames: Image.Image | None = None


def scalars(row: Row) -> dict[str, float]:
    """The row's numbers, under names such as ``train/loss``."""
    return {
        f"{row['kind']}/{name}": value
        for name, value in row.items()
        if isinstance(value, int | float) and name not in ("step", "env")
    }


class TensorBoard:
    """A new event file in `folder`, for a run that has written `rows` rows by `step`."""

    def __init__(self, folder: Path, settings: dict[str, Any], rows: int, step: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog
        from tensorboardX.summary import text

        self._folder = folder
        earlier = len(list(folder.glob("events.out.tfevents.*")))
        self.next_row = rows if earlier else 0
        with writing(folder):
            folder.mkdir(exist_ok=True)
            # Files are named by the second, so a quick resume needs the suffix to get a new one.
            self._writer = EventsWriter(str(folder.absolute() / "events"), f".{earlier:04}")
        # This withdraws whatever an earlier process logged after its last checkpoint.
        self._write(step + 1 if earlier and step else 0, session_log=SessionLog(status="START"))
        self._write(step, summary=text("config", indent(format_yaml(settings), "    ")))

    def send(self, index: int, row: Row, media: Media) -> None:
        values: list[Any] = [{"tag": k, "simple_value": v} for k, v in scalars(row).items()]
        if media.gif is not None:
            values.append(_image_value("eval/video", media.gif))
        if media.frames is not None:
            media.frames.save(png := BytesIO(), "png")
            values.append(_image_value("eval/frames", png.getvalue()))
        self._write(row["step"], summary={"value": values})

    def close(self) -> None:
        with writing(self._folder):
            self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with writing(self._folder):
            self._writer.write_event(Event(wall_time=time(), step=step, **content))
            self._writer.flush()


def _image_value(tag: str, content: bytes) -> dict[str, Any]:
    width, height = Image.open(BytesIO(content)).size
    image = {"width": width, "height": height, "colorspace": 3, "encoded_image_string": content}
    return {"tag": tag, "image": image}


class WeightsAndBiases:
    """The W&B run of the run in `folder`, which has written `rows` rows.

    W&B cannot withdraw rows. Its internal step is the row's index, so that a resumed run can skip
    the rows that it has already sent, and charts are drawn against `step`.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], rows: int, names: Wandb) -> None:
        import wandb

        id_file = folder / "wandb" / "id"
        known = id_file.exists()
        run_id = id_file.read_text().strip() if known else secrets.token_hex(8)
        try:
            self._run = wandb.init(
                project=names.project,
                group=names.group,
                name=names.name or folder.resolve().name,
                id=run_id,
                resume="allow" if known else None,
                reinit="create_new",
                dir=folder,
                # Its metadata would hold the command line, with any secret, and paths into home.
                settings=wandb.Settings(console="off", x_disable_meta=True),
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error}\nTo log without a server, set "
                "WANDB_MODE=offline."
            ) from None
        write_atomically(id_file, f"{run_id}\n".encode())
        # A run that is extended has a new budget.
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")
        self.next_row = rows if known and self._run.offline else self._run.step

    def send(self, index: int, row: Row, media: Media) -> None:
        import wandb

        if index < self.next_row:
            return
        values: dict[str, Any] = {"step": row["step"], **scalars(row)}
        if media.video is not None:
            values["eval/video"] = wandb.Video(str(media.video), format="mp4")
        if media.frames is not None:
            values["eval/frames"] = wandb.Image(media.frames)
        self._run.log(values, step=index, commit=True)

    def close(self) -> None:
        self._run.finish()
