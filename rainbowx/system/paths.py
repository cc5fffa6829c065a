"""Paths as users write them."""

import os
from pathlib import Path

from rainbowx.errors import InputError


def user_path(name: str | os.PathLike[str]) -> Path:
    """The path with its leading ``~`` expanded."""
    try:
        path = Path(name).expanduser()
        path.exists()  # This raises if the system cannot look the name up.
    except OSError as error:
        raise InputError(f"Cannot use {name}: {error.strerror}.") from None
    except (RuntimeError, ValueError):
        raise InputError(
            f"'{name}' starts with ~, but names no user's home folder. Your own is ~/."
        ) from None
    return path
