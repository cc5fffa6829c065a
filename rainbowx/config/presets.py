"""Presets, which are the package's YAML files and users' own, and the rule for stacking them.

Presets apply from left to right, and so do the names in a file's `extends`. An agent is a shipped
preset that is not marked `overlay`, a run's stored config, or a file that extends either.

A later agent replaces an earlier one. Nothing of a shipped agent remains. Of a user's agent, only
what is outside `AGENT_SECTIONS` remains, such as the environment, the seed and the logs.
"""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from textwrap import shorten

from rainbowx.config.merging import Settings, dotted_items, merge, normalise
from rainbowx.config.migrations import migrate
from rainbowx.config.schema import AGENT_SECTIONS, Config
from rainbowx.config.text import read_yaml
from rainbowx.errors import InputError, did_you_mean
from rainbowx.system.paths import user_path

PresetName = str | os.PathLike[str]
MAX_FILES = 100


@dataclass(frozen=True)
class Layer:
    """The settings of one file, without those that it extends."""

    settings: Settings
    is_agent: bool = False
    """Whether it is part of a shipped agent."""
    in_user_agent: bool = False


@cache
def shipped_presets() -> dict[str, Path]:
    # CMake puts them beside the extension, which in an editable install is not beside this file.
    extension = find_spec("rainbowx._core")
    assert extension is not None and extension.origin is not None
    paths = Path(extension.origin).with_name("configs").glob("*.yaml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def opening_comment(name: str) -> list[str]:
    """A shipped preset's first comment: a summary, whose recipe it is, and what differs from it."""
    lines = shipped_presets()[name].read_text("utf-8").splitlines()
    return [line.removeprefix("# ") for line in takewhile(lambda line: line[:1] == "#", lines)]


def is_agent(name: PresetName) -> bool:
    """Whether a preset is a whole agent, rather than changes to one."""
    return any(layer.is_agent or layer.in_user_agent for layer in layers(name))


def stack_presets(
    names: Iterable[PresetName], extended_by: tuple[Path, ...] = (), read: list[Path] | None = None
) -> list[Layer]:
    """The layers of several presets in order, without the agents that later ones replace."""
    stack: list[Layer] = []
    for name in names:
        added = layers(name, extended_by, read)
        if any(layer.is_agent for layer in added):
            given = [layer for layer in stack if not layer.is_agent]
            stack = [_without_agent(layer) for layer in given]
            before, after = (dict(dotted_items(flatten(part))) for part in (given, stack + added))
            if lost := [key for key in before if key not in after or after[key] != before[key]]:
                _warn_once(os.fspath(name), shorten(", ".join(lost), 200))
        stack += added
    return stack


def flatten(stack: Iterable[Layer]) -> Settings:
    return merge(layer.settings for layer in stack)


def layers(
    name: PresetName, extended_by: tuple[Path, ...] = (), read: list[Path] | None = None
) -> list[Layer]:
    """The layers of one preset: first what it extends, then itself.

    Args:
        name: A shipped preset, or a file beside the one that extends it.
        extended_by: The files that led to this one, each of which extends the next.
        read: All the files that have been read on the way. This one is added.
    """
    shipped, read = shipped_presets(), read or []
    folder = extended_by[-1].parent if extended_by else Path()
    path = shipped[name] if name in shipped else folder / user_path(name)
    if not path.exists():
        raise InputError(
            f"There is no preset or file '{name}'.{did_you_mean(str(name), shipped)} "
            "`rainbowx presets` lists the presets."
        )
    if any(map(path.samefile, extended_by)):
        raise InputError(f"{path} extends itself.")
    read.append(path)
    if len(read) > MAX_FILES:
        raise InputError(f"{read[0]} extends more than {MAX_FILES} files, counting repeats.")
    settings = read_yaml(path)
    try:
        settings = migrate(settings)
    except InputError as error:
        raise InputError(f"In {path}:\n{error}") from None
    extends, is_overlay = settings.pop("extends", None) or [], settings.pop("overlay", False)
    bases = map(str, extends if isinstance(extends, list) else [extends])
    stack = stack_presets(bases, (*extended_by, path), read)
    stack.append(Layer(normalise(settings)))
    if name in shipped and not is_overlay:
        return [replace(layer, is_agent=True) for layer in stack]
    is_stored_config = settings.keys() >= Config.model_fields.keys()
    if is_stored_config or any(layer.is_agent or layer.in_user_agent for layer in stack):
        return [replace(layer, in_user_agent=True) for layer in stack]
    return stack


def _without_agent(layer: Layer) -> Layer:
    dropped = AGENT_SECTIONS if layer.in_user_agent else ()
    return Layer({key: value for key, value in layer.settings.items() if key not in dropped})


@cache  # A sweep stacks the same presets for each of its runs.
def _warn_once(agent: str, keys: str) -> None:
    message = "The agent %s replaces these settings of the presets before it: %s."
    logging.getLogger("rainbowx").warning(message, agent, keys)
