"""Merging nested settings, before they are checked."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from rainbowx.config.fields import MAX_DEPTH, Slot
from rainbowx.config.schema import all_fields
from rainbowx.envs.atari.games import is_atari_id
from rainbowx.errors import InputError

Settings = dict[str, Any]

_SCHEMA_KEYS = {key for key, _ in all_fields()}
_SLOT_KEYS = {key for key, field in all_fields() if Slot in map(type, field.metadata)}


class AtariId(str):
    """A game that was given as `env.id`, and so comes with that id's protocol."""


def normalise(settings: Mapping[Any, Any]) -> Settings:
    """Nest dotted keys, spell out bare kinds, and turn an Atari id into its game."""
    nested: Settings = {}
    for key, value in settings.items():
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        for part in reversed(str(key).split(".")):
            value = {part: value}
        nested = _merge_pair(nested, value)
    env = nested.get("env")
    if isinstance(env, dict):
        if isinstance(env.get("id"), str) and is_atari_id(env["id"]):
            env["game"] = AtariId(env.pop("id"))
        if env.get("game") and "id" in env:
            raise InputError("Give env.game or env.id, not both.")
    return nested


def merge(stack: Iterable[Settings]) -> Settings:
    """Merge normalised settings in order. Later values win."""
    return reduce(_merge_pair, stack, {})


def dotted_items(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested settings, with its dotted key."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from dotted_items(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _merge_pair(earlier: Any, later: Any, key: str = "", depth: int = 0) -> Any:
    if isinstance(later, str) and key in _SLOT_KEYS:
        later = {"kind": later}
    if not isinstance(later, Mapping):
        return later
    if depth > MAX_DEPTH + 1:
        raise InputError(f"{key:.40}... is nested more than {MAX_DEPTH} deep.")
    merged = dict(earlier) if isinstance(earlier, dict) else {}
    # The settings of one kind mean nothing to another. In an argument, `kind` is the user's word.
    if (
        key in _SCHEMA_KEYS
        and "kwargs" not in key
        and "kind" in later
        and merged.get("kind") not in (None, later["kind"])
    ):
        merged = {}
    switches_env = ("id" in later and "game" in merged) or (later.get("game") and "id" in merged)
    if key == "env" and switches_env:
        merged = {name: merged[name] for name in ("count", "workers") if name in merged}
    for name, value in later.items():
        merged[name] = _merge_pair(merged.get(name), value, f"{key}.{name}".lstrip("."), depth + 1)
    return merged
