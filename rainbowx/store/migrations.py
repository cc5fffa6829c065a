"""The version of each stored format, and the steps that bring an older file up to date."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rainbowx.errors import InputError

Arrays = dict[str, np.ndarray]
Details = dict[str, Any]


def _rename_sittings(arrays: Arrays, details: Details) -> None:
    details["launches"] = details.pop("sittings", [])


def _rename_games(arrays: Arrays, details: Details) -> None:
    progress = details["progress"]
    progress["episodes_after_warmup"] = progress.pop("games_after_warmup")


MIGRATIONS: dict[str, dict[int, list[Callable[[Arrays, Details], None]]]] = {
    "checkpoint": {1: [_rename_sittings, _rename_games]},
    "model": {1: []},  # Version 2 may hold a fitted unit and support, which a reader must apply.
    "record": {1: [_rename_sittings]},
}
"""For each format and old version, the steps that turn a file's contents into the next version.

A step edits them in place. A checkpoint's arrays have their full names, such as ``learner/...``.
The learner itself renames the optimiser's state of version 1, since that takes the network.
"""


def current_version(file_format: str) -> int:
    return max(MIGRATIONS[file_format], default=0) + 1


def migrate(path: Path, file_format: str, version: int, arrays: Arrays, details: Details) -> None:
    """Bring what was read from `path` up to date, in memory. A newer version is refused."""
    current = current_version(file_format)
    if version not in range(1, current + 1):
        raise InputError(
            f"{path} has version {version} of its format, and this release reads versions up to "
            f"{current}. Upgrade rainbowx."
        )
    for old_version in range(int(version), current):
        for step in MIGRATIONS[file_format][old_version]:
            step(arrays, details)
