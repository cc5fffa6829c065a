"""The check of a file that a command is about to write."""

import os
from collections.abc import Sequence
from pathlib import Path

from rainbowx.errors import InputError

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def output_path(name: str, suffixes: Sequence[str], option: str) -> Path:
    """`name` as a path that can be written, in a folder that now exists.

    Models, configs, metrics and checkpoints have none of the suffixes that callers allow.
    """
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} must end in {' or '.join(suffixes)}, and '{name}' does not.")
    try:
        if path.is_dir():
            raise InputError(f"{option} must name a file, and {path} is a folder.")
        if path.exists() and _is_recording(path):
            raise InputError(f"{path} is a video that a run recorded. Choose another {option}.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror} ({error.filename}).") from None
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")
    return path


def _is_recording(path: Path) -> bool:
    folder = path.parent.resolve()
    in_a_run = folder.name == "videos" and folder.with_name("config.yaml").exists()
    return in_a_run and path.match("step-*.mp4")
