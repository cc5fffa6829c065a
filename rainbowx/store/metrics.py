"""``metrics.jsonl``: one JSON object a line."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rainbowx.errors import InputError
from rainbowx.store.files import DamagedFileError, set_aside, write_atomically, writing
from rainbowx.system.privacy import shareable

Row = dict[str, Any]
REQUIRED_KEYS = {"episode": ["return"], "train": [], "eval": ["mean", "returns", "protocol"]}

logger = logging.getLogger("rainbowx")


class MetricsWriter:
    """Appends rows after the first `keep` rows of the file, which reach to `step`.

    Later rows are dropped. So are damaged ones, after the file has been copied aside.
    """

    def __init__(self, path: Path, keep: int = 0, step: int = 0) -> None:
        self._path = path
        with writing(path):
            lines = path.read_bytes().splitlines(keepends=True) if keep and path.exists() else []
            kept = list(islice((line for line in lines if _is_row(line, step)), keep))
            if kept != lines[:keep]:
                set_aside(path)
                write_atomically(path, b"".join(kept))
            self._file = path.open("ab+")
            self._file.truncate(sum(map(len, kept)))
        self.rows = len(kept)
        if self.rows < keep:
            logger.warning("%s has lost %d of its %d rows.", path, keep - self.rows, keep)

    def move_to(self, path: Path) -> None:
        """Copy the rows to a new file and carry on there, even if the old one has been deleted."""
        with writing(path), self._file as old:
            self._path, self._file = path, path.open("ab+")
            old.seek(0)
            shutil.copyfileobj(old, self._file)
            self._file.flush()

    def write(self, row: Row) -> None:
        with writing(self._path):
            self._file.write(json.dumps(row).encode() + b"\n")
            self._file.flush()
        self.rows += 1

    def sync(self) -> None:
        with writing(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        # Every row was flushed when it was written, and a failure was reported then.
        with suppress(OSError):
            self._file.close()


def _is_row(line: bytes, last_step: int) -> bool:
    try:
        row = json.loads(line)
        whole = row.keys() >= {"seconds", *REQUIRED_KEYS[row["kind"]]} and line.endswith(b"\n")
        return whole and row["step"] <= last_step
    except (ValueError, KeyError, TypeError, AttributeError):
        return False


def read_metrics(path: Path) -> list[Row]:
    """All rows. A last line that is still being written, or that a crash cut short, is left out."""
    rows = []
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    for number, line in enumerate(lines, 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            if line.endswith(b"\n"):
                raise DamagedFileError(path, f"line {number}: {error}") from None
    for row in rows:
        if isinstance(row, dict) and "protocol" in row:  # Version 1 kept private values there.
            row["protocol"] = shareable(row["protocol"])
    return rows


@contextmanager
def reading_metrics(path: Path) -> Iterator[list[Row]]:
    """Gives all rows. If the block fails on a malformed one, the error names the file."""
    try:
        yield read_metrics(path)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, f"a row is not as training writes them ({error!r})") from None
