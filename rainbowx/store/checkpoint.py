"""Checkpoints on disk: numbered folders, each of which is written atomically."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from rainbowx.config.fields import MAX_COUNT
from rainbowx.config.schema import MAX_THREADS
from rainbowx.errors import InputError
from rainbowx.replay import Replay, SnapshotError
from rainbowx.store.files import DamagedFileError, read_arrays, sync_folder, write_arrays, writing

STATE_FILE, REPLAY_FILE = "state.safetensors", "replay.bin"
KEPT = 2
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]

logger = logging.getLogger("rainbowx")


@dataclass(frozen=True)
class Checkpoint:
    """Everything that a run needs to resume. Arrays are grouped by the part that they belong to."""

    arrays: Mapping[str, Mapping[str, np.ndarray]]
    details: dict[str, Any]
    replay: Replay
    path: Path = Path()
    """The folder that it was read from."""


class _Progress(BaseModel, strict=True, defer_build=True):
    step: Count


class _Details(BaseModel, strict=True, defer_build=True):
    """What a resumed run uses as it is. The parts that take the other details check their own."""

    progress: _Progress
    config: dict[str, Any] = {}  # Version 1 has none.
    schedules: dict[str, Annotated[float, Field(ge=0, le=MAX_COUNT)]] = {}  # Version 1 has none.
    rows: Count
    seconds: Annotated[float, Field(ge=0, le=MAX_COUNT)]
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    launches: list[dict[str, Any]]
    unfinished_actions: list[Count] | None = None


def first_fault(error: ValidationError, *prefix: str) -> str:
    """The first wrong detail, without its value."""
    fault = error.errors()[0]
    key = ".".join(map(str, [*prefix, *fault["loc"]])) or "details"
    return f"{key!r:.80} is wrong ({fault['msg']})"


def saved_checkpoints(folder: Path) -> list[Path]:
    """Newest first."""
    numbered = (path for path in folder.glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: -int(path.name))


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> Path:
    """Add a checkpoint. The one before it is kept, in case this one is damaged later."""
    earlier = saved_checkpoints(folder)
    final = folder / f"{int(earlier[0].name) + 1 if earlier else 0:06}"
    partial = folder / "partial"
    try:
        with writing(final):
            shutil.rmtree(partial, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            partial.mkdir()
        write_state(partial, checkpoint)
        with writing(partial / REPLAY_FILE):
            checkpoint.replay.save(partial / REPLAY_FILE)
        with writing(final):
            partial.rename(final)
            sync_folder(folder)
            for old in earlier[KEPT - 1 :]:
                shutil.rmtree(old.rename(partial))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return final


def write_state(path: Path, checkpoint: Checkpoint) -> None:
    """Write all but the replay into the checkpoint at `path`."""
    arrays = {
        f"{part}/{name}": array
        for part, group in checkpoint.arrays.items()
        for name, array in group.items()
    }
    write_arrays(path / STATE_FILE, "checkpoint", arrays, checkpoint.details)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest undamaged checkpoint, or None if there are none at all.

    Damaged ones are named and set aside. If all are damaged, it raises and changes nothing.
    """
    damaged: dict[Path, str] = {}
    for path in saved_checkpoints(folder):
        try:
            checkpoint = _read(path)
        except (DamagedFileError, SnapshotError, FileNotFoundError) as error:
            damaged[path] = str(error).rstrip(".") + "."
            continue
        if damaged and not checkpoint.details["progress"]["step"]:
            break  # Going back to the very start is the user's decision.
        for broken, cause in damaged.items():
            logger.warning("%s Going back to the checkpoint before it.", cause)
            copies = len(list(folder.glob("damaged-*")))
            broken.rename(folder / f"damaged-{copies}-{broken.name}")
        return checkpoint
    if damaged:
        causes = " ".join(damaged.values())
        raise InputError(f"{causes} No earlier checkpoint holds any training.")
    return None


def _read(path: Path) -> Checkpoint:
    flat, details = read_arrays(path / STATE_FILE, "checkpoint")
    try:
        _Details.model_validate(details)
    except ValidationError as error:
        raise DamagedFileError(path / STATE_FILE, first_fault(error)) from None
    arrays: dict[str, dict[str, np.ndarray]] = {}
    for key, array in flat.items():
        part, _, name = key.partition("/")
        arrays.setdefault(part, {})[name] = array
    return Checkpoint(arrays, details, Replay.load(path / REPLAY_FILE), path)
