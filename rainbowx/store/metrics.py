"""``metrics.jsonl``: one JSON object a line."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rainbowx.errors import InputError
from rainbowx.store.files import DamagedFileError, writing

Row = dict[str, Any]

logger = logging.getLogger("rainbowx")


class MetricsWriter:
    """Appends rows after the first `keep` rows of the file, dropping any later ones."""

    def __init__(self, path: Path, keep: int = 0) -> None:
        self._path, self.rows, size = path, 0, 0
        with writing(path):
            self._file = path.open("ab+")
            self._file.seek(0)
            while self.rows < keep and (line := self._file.readline()).endswith(b"\n"):
                self.rows, size = self.rows + 1, size + len(line)
            self._file.truncate(size)
        if self.rows < keep:
            logger.warning("%s has lost %d of its %d rows.", path, keep - self.rows, keep)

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
