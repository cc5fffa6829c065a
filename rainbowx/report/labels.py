"""Short names that tell groups of runs apart."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rainbowx.config.loading import load_config
from rainbowx.config.merging import dotted_items
from rainbowx.config.presets import is_agent, shipped_presets
from rainbowx.config.schema import Config
from rainbowx.report.text import format_setting
from rainbowx.store.folder import FREE_ON_RESUME, RunFolder

MAX_KEYS_PER_LABEL = 3
_INCIDENTAL = re.compile(r"seed|env\.(game|id)|evaluation\.(period|unit|states|max_share)")
_PROTOCOL = re.compile(r"steps|updates|(env|evaluation)\..*|replay\.capacity|.*\.warmup_steps")
"""The settings that overlays and budgets change. They say little about which agent a run is."""

Flat = dict[str, Any]


def decisive_settings(config: Config) -> Flat:
    """The settings that a score depends on, by dotted key, except the seed and the game."""
    return {
        key: value
        for key, value in dotted_items(config.model_dump(mode="json"))
        if key in ("steps", "updates")
        or not (FREE_ON_RESUME.fullmatch(key) or _INCIDENTAL.fullmatch(key))
    }


def choose_labels(methods: Sequence[Flat], groups: Sequence[list[RunFolder]]) -> list[str]:
    """A distinct label for each group of runs, whose decisive settings are in `methods`."""
    # A sweep's `key=value` label omits what its runs share, so it is used only within that sweep.
    one_sweep = len({run.path.resolve().parent for runs in groups for run in runs}) == 1
    given = [_given_label(runs) for runs in groups]
    given = [
        label if given.count(label) == 1 and (one_sweep or not re.match(r"[\w.]+=", label)) else ""
        for label in given
    ]

    def candidates() -> Iterator[list[str]]:
        yield given
        if len(methods) > 1:
            derived = _derived_labels(methods)
            yield [name or fallback for name, fallback in zip(given, derived, strict=True)]
            yield derived
        yield [_common_folder(runs).name for runs in groups]
        yield [runs[0].path.resolve().name for runs in groups]
        yield [str(runs[0].path) for runs in groups]

    return next(filter(_distinct, candidates()))


def _distinct(labels: list[str]) -> bool:
    return all(labels) and len(set(labels)) == len(labels)


def _common_folder(runs: list[RunFolder]) -> Path:
    """The folder that holds them. A sweep's folder says more than the name that it gave a run."""
    home = Path(os.path.commonpath([run.path.absolute() for run in runs])).resolve()
    return home.parent if re.search(r"-seed\d+$", home.name) else home


def _given_label(runs: list[RunFolder]) -> str:
    files = (run.label for run in runs if run.label.is_file())
    labels = {file.read_text("utf-8-sig", "replace").strip() for file in files}
    return labels.pop() if len(labels) == 1 else ""


def _derived_labels(methods: Sequence[Flat]) -> list[str]:
    """Each method's nearest shipped agent, and the settings that set it apart from the others."""
    agents = [_nearest_agent(method) for method in methods]
    varied = _varied(methods)
    if len(set(agents)) == 1 and len(varied) <= MAX_KEYS_PER_LABEL:
        labels = [", ".join(_assignments(method, varied)) for method in methods]
        if _distinct(labels):
            return labels
    labels = []
    for method, agent in zip(methods, agents, strict=True):
        among_peers = _varied([m for m, name in zip(methods, agents, strict=True) if name == agent])
        keys = [
            key
            for key in _varied([method, _agents()[agent]])
            if any(other.get(key) != method.get(key) for other in methods)
        ]
        parts = _assignments(method, sorted(keys, key=lambda key: key not in among_peers))
        if len(parts) > MAX_KEYS_PER_LABEL:
            kept = MAX_KEYS_PER_LABEL - 1
            parts[kept:] = [f"{len(parts) - kept} more changes"]
        labels.append(", ".join([agent, *parts]))
    return labels


def _varied(methods: Sequence[Flat]) -> list[str]:
    """The keys at which they differ. If a slot's kind differs, its other keys are left out."""
    keys = dict.fromkeys(key for method in methods for key in method)
    varied = [key for key in keys if any(m.get(key) != methods[0].get(key) for m in methods)]
    slots = tuple(key.removesuffix("kind") for key in varied if key.endswith(".kind"))
    return [key for key in varied if key.endswith(".kind") or not key.startswith(slots)]


def _assignments(method: Flat, keys: Sequence[str]) -> list[str]:
    return [format_setting(key.removesuffix(".kind"), method[key]) for key in keys if key in method]


def _nearest_agent(method: Flat) -> str:
    def distance(name: str) -> tuple[int, int]:
        keys = _varied([method, _agents()[name]])
        return sum(not _PROTOCOL.fullmatch(key) for key in keys), len(keys)

    return min(_agents(), key=distance)


@cache
def _agents() -> dict[str, Flat]:
    return {
        name: decisive_settings(load_config(name)) for name in filter(is_agent, shipped_presets())
    }
