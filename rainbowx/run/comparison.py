"""Finding runs, and sorting them into groups that may be pooled."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rainbowx.config.loading import load_config
from rainbowx.config.presets import layers, shipped_presets
from rainbowx.errors import InputError
from rainbowx.run.folder import FREE_ON_RESUME, RunFolder, differences

LABEL_FILE = "label.txt"
"""In a run folder: what a sweep varied to make the run."""
MOST_KEYS_IN_A_LABEL = 3
_INCIDENTAL = re.compile(r"seed|evaluation\.(period|unit|states|max_share)")

Flat = dict[str, Any]


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    """The run folders at or below each path, each once. A path that holds none is refused."""
    runs: dict[Path, RunFolder] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
        found = list(_runs_below(path, set()))
        if not found:
            raise InputError(f"{path} holds no run: no folder in it has a config.yaml.")
        for run in found:
            runs.setdefault(run.path.resolve(), run)
    return list(runs.values())


def label_groups(
    runs: Sequence[RunFolder], across_games: bool = False
) -> dict[str, list[RunFolder]]:
    """Runs that differ only in seed, under a short label that says how the groups differ.

    Settings that change neither what is learned nor its score, such as the device, are ignored.
    With `across_games` a group spans games or environments too, and labels leave them out.
    """
    methods: dict[str, tuple[Flat, list[RunFolder]]] = {}
    games = {}
    for run in runs:
        config = run.read_config()
        games[run], flat = config.env.name, _decisive(config.model_dump(mode="json"))
        methods.setdefault(json.dumps(flat, sort_keys=True), (flat, []))[1].append(run)
    labels = _label(*zip(*methods.values(), strict=True)) if methods else []
    groups: dict[str, list[RunFolder]] = {}
    by_game = not across_games and len(set(games.values())) > 1
    for label, (_, members) in zip(labels, methods.values(), strict=True):
        for run in members:
            parts = [games[run]] + [label] * (len(methods) > 1) if by_game else [label]
            groups.setdefault(", ".join(parts), []).append(run)
    return groups


def _runs_below(path: Path, seen: set[Path]) -> Iterator[RunFolder]:
    run = RunFolder(path)
    if not os.access(path, os.R_OK | os.X_OK) or path.resolve() in seen:
        return
    seen.add(path.resolve())
    if run.config.is_file():
        yield run
        return
    for child in sorted(path.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from _runs_below(child, seen)


def _decisive(settings: Flat, prefix: str = "") -> Flat:
    """By dotted key, all that a score depends on but the seed and the game."""
    flat: Flat = {}
    for name, value in settings.items():
        key = prefix + name
        incidental = FREE_ON_RESUME.fullmatch(key) or _INCIDENTAL.fullmatch(key)
        if key in ("env.game", "env.id") or (incidental and key not in ("steps", "updates")):
            continue
        flat |= _decisive(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def _label(methods: Sequence[Flat], runs: Sequence[list[RunFolder]]) -> list[str]:
    """The first kind of label that tells all the methods apart."""
    keys = sorted({key for other in methods for key, _, _ in differences(methods[0], other)})

    def candidates() -> Iterator[list[str]]:
        yield [_sweep_label(members) for members in runs]
        if 0 < len(keys) <= MOST_KEYS_IN_A_LABEL:
            yield [", ".join(f"{key}={_text(own.get(key))}" for key in keys) for own in methods]
        if keys:
            yield [_preset_label(own, keys) for own in methods]
        homes = [Path(os.path.commonpath([run.path.absolute() for run in own])) for own in runs]
        yield [home.resolve().name for home in homes]
        yield [members[0].path.resolve().name for members in runs]
        yield [str(members[0].path) for members in runs]

    return next(names for names in candidates() if all(names) and len(set(names)) == len(names))


def _sweep_label(runs: list[RunFolder]) -> str:
    files = (run.path / LABEL_FILE for run in runs)
    labels = {file.read_text("utf-8-sig", "replace").strip() for file in files if file.is_file()}
    return labels.pop() if len(labels) == 1 else ""


def _preset_label(method: Flat, keys: list[str]) -> str:
    """The nearest shipped agent, and the few of `keys` at which the method departs from it."""

    def departures(name: str, among: Iterable[str]) -> list[str]:
        return [key for key in among if method.get(key) != _agents()[name].get(key)]

    name = min(_agents(), key=lambda n: (len(departures(n, keys)), len(departures(n, method))))
    rest = [f"{key}={_text(method.get(key))}" for key in departures(name, keys)]
    return ", ".join([name, *rest]) if len(rest) < MOST_KEYS_IN_A_LABEL else ""


@cache
def _agents() -> dict[str, Flat]:
    names = (name for name in shipped_presets() if list(layers(name))[-1].is_agent)
    return {name: _decisive(load_config(name).model_dump(mode="json")) for name in names}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
