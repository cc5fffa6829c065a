"""Finding runs, and sorting them into groups that may be pooled."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rainbowx.errors import InputError
from rainbowx.report.labels import Flat, choose_labels, decisive_settings
from rainbowx.report.text import format_budget
from rainbowx.store.folder import RunFolder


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


def label_groups(runs: Sequence[RunFolder]) -> dict[str, list[RunFolder]]:
    """Runs that differ only in game and seed, under a short label that says how the groups differ.

    Settings that change neither what is learned nor its score, such as the device, are ignored.
    A run whose schedules once followed another budget is not like one that had this from the start.
    """
    found: dict[str, tuple[Flat, list[RunFolder]]] = {}
    for run in runs:
        method = decisive_settings(run.read_config())
        if budgets := run.old_budgets():
            method["extended_from"] = " and ".join(map(format_budget, budgets))
        found.setdefault(json.dumps(method, sort_keys=True), (method, []))[1].append(run)
    methods, groups = zip(*found.values(), strict=True)
    return dict(zip(choose_labels(methods, groups), groups, strict=True))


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
