"""Presets: the YAML files that ship with the package, and users' own."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

from rainbowx.config.migrations import migrate
from rainbowx.config.text import read_yaml
from rainbowx.errors import InputError, did_you_mean

PresetName = str | os.PathLike[str]


@dataclass(frozen=True)
class Layer:
    """The settings of one file, without those that it extends."""

    settings: dict[str, Any]
    is_agent: bool
    """Whether it is a shipped agent. An overlay or a user's file needs one beneath it."""


@cache
def shipped_presets() -> dict[str, Path]:
    # CMake puts them beside the extension, which in an editable install is not beside this file.
    extension = find_spec("rainbowx._core")
    assert extension is not None and extension.origin is not None
    paths = Path(extension.origin).with_name("configs").glob("*.yaml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def opening_comment(name: str) -> list[str]:
    """What a shipped preset says of itself: a summary, then whose recipe it is and what differs."""
    lines = shipped_presets()[name].read_text("utf-8").splitlines()
    return [line.removeprefix("# ") for line in takewhile(lambda line: line[:1] == "#", lines)]


def layers(
    name: PresetName, beside: Path = Path(), within: tuple[Path, ...] = ()
) -> Iterator[Layer]:
    """The layers of a preset from the bottom up: what it `extends`, then itself."""
    shipped = shipped_presets()
    path = shipped.get(name) if isinstance(name, str) else None
    if path is None:
        path = beside / Path(name).expanduser()
        if not path.exists():
            raise InputError(
                f"There is no preset or file '{name}'.{did_you_mean(str(name), shipped)} "
                "`rainbowx presets` lists the presets."
            )
    if path.resolve() in within:
        raise InputError(f"{path} extends itself.")
    settings = read_yaml(path)
    try:
        settings = migrate(settings)
    except InputError as error:
        raise InputError(f"In {path}:\n{error}") from None
    bases, overlay = settings.pop("extends", None) or [], settings.pop("overlay", False)
    for base in bases if isinstance(bases, list) else [bases]:
        yield from layers(str(base), path.parent, (*within, path.resolve()))
    yield Layer(settings, is_agent=name in shipped and not overlay)
