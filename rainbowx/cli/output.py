"""Where a command's output goes: the files that it writes, and its standard output."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from rainbowx.errors import InputError
from rainbowx.system.paths import user_path

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def output_path(name: str, suffixes: Sequence[str], option: str) -> Path:
    """`name` as a path that can be written, in a folder that now exists.

    Models, configs, metrics and checkpoints have none of the suffixes that callers allow.
    """
    path = user_path(name)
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


@contextmanager
def keeping_stdout_clean() -> Iterator[None]:
    """What an environment, a C library or a worker prints in this block goes to stderr."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def _is_recording(path: Path) -> bool:
    folder = path.parent.resolve()
    in_a_run = folder.name == "videos" and folder.with_name("config.yaml").exists()
    return in_a_run and path.match("step-*.mp4")
