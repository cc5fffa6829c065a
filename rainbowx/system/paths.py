"""Paths as users write them."""

import os
from pathlib import Path

from rainbowx.errors import InputError


def user_path(name: str | os.PathLike[str]) -> Path:
    """The path with its leading ``~`` expanded."""
    try:
        return Path(name).expanduser()
    except (RuntimeError, ValueError):
        raise InputError(
            f"'{name}' starts with ~, but names no user's home folder. Your own is ~/."
        ) from None
