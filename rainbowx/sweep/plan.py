"""From a sweep's axes to its runs, each with a checked config and a folder name."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from rainbowx.config.loading import amend, resolve
from rainbowx.config.presets import is_agent
from rainbowx.config.schema import Config
from rainbowx.config.text import parse_yaml
from rainbowx.errors import InputError
from rainbowx.store.folder import RunFolder
from rainbowx.system.privacy import HIDDEN, as_json, hide_secrets, is_home

MAX_RUNS = 10_000
MAX_NAME_LENGTH = 120
BASELINE = "baseline"

Settings = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class Job:
    """One run of a sweep. `label` says what was varied to make it."""

    folder: RunFolder
    config: Config
    label: str

    @property
    def name(self) -> str:
        return self.folder.path.name

    def check(self) -> None:
        """Refuse a folder in which this run cannot be started or continued."""
        folder = self.folder
        folder.check(self.config)
        folder.check_budget(self.config, folder.progress().get("step", 0))
        dropped = folder.has_metrics() and not folder.checkpoints.exists()
        if dropped and not folder.is_finished(self.config):
            raise InputError(
                f"{folder.path} cannot be continued: its checkpoints have been dropped. "
                "Choose another --out."
            )


def plan_sweep(
    out: Path,
    tasks: Settings,
    seeds: Sequence[int],
    varied: Mapping[str, Sequence[str]],
    presets: Sequence[str],
    overrides: Settings,
    ablations: Sequence[tuple[str, str]] = (),
) -> list[Job]:
    """Every combination, seed by seed, so that a sweep that is cut short covers all its games.

    Args:
        out: The folder that gets a folder for each run.
        tasks: Settings that each name a game or an environment. If empty, the config names it.
        seeds: The seeds. If empty, the config's seed is used.
        varied: For `preset` or a dotted key, its values as the user wrote them.
        presets: The presets that all runs share.
        overrides: The settings that all runs share.
        ablations: Keys and values as written. Each alone makes a variant, beside the baseline.
    """
    changes = [{}, *({key: text} for key, text in ablations)]
    total = prod(len(axis) or 1 for axis in (tasks, seeds, changes, *varied.values()))
    if total > MAX_RUNS:
        raise InputError(f"That is {total:,} runs, and a sweep may have {MAX_RUNS:,}.")
    variants = []
    namings = [[task] for task in tasks] or [[]]
    for task, values, change in product(namings, product(*varied.values()), changes):
        choice = dict(zip(varied, values, strict=True)) | change
        variants.append((_configure(choice, presets, [*overrides, *task]), choice))
    jobs: dict[str, Job] = {}
    seedings = [[("seed", seed)] for seed in seeds] or [[]]
    for seeding, (variant, choice) in product(seedings, variants):
        config = amend(variant, seeding)
        job = _job(out, config, choice, BASELINE if ablations else "")
        # Some file systems ignore case.
        for key in (repr(config.model_dump()), job.name.lower()):
            if jobs.setdefault(key, job) is not job:
                raise InputError(f"{jobs[key].name} and {job.name} would be the same run.")
    return list({id(job): job for job in jobs.values()}.values())


def split_values(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets, as in ``[64,64],[256]``."""
    depth = start = 0
    for index, character in enumerate(text):
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            yield text[start:index].strip()
            start = index + 1
    yield text[start:].strip()


def _configure(choice: Mapping[str, str], presets: Sequence[str], overrides: Settings) -> Config:
    settings = [
        (key, parse_yaml(text, f"The value of {key}"))
        for key, text in choice.items()
        if key != "preset"
    ]
    try:
        stack = _stack(presets, choice["preset"]) if "preset" in choice else presets
        config, _ = resolve(stack, [*overrides, *settings])
    except InputError as error:
        where = ", ".join(f"{key}={text}" for key, text in _shown(choice).items())
        raise InputError(f"With {where}: {error}" if where else str(error)) from None
    if not config.env.name:
        raise InputError("Say what to train on, as in --games pong breakout or --env CartPole-v1.")
    # Results depend on the number of threads, so it must not vary with the machine or its load.
    return config if config.threads else amend(config, [("threads", 1)])


def _stack(presets: Sequence[str], varied: str) -> list[str]:
    """A varied agent comes before the shared overlays, so they still apply. Others come last."""
    stack = [*presets, varied]
    return sorted(stack, key=lambda name: not is_agent(name)) if is_agent(varied) else stack


def _shown(choice: Mapping[str, str]) -> dict[str, str]:
    """The values for names and labels: no secret, and of a home path only the file's name."""
    hidden = {key: HIDDEN if _has_secret(key, text) else text for key, text in choice.items()}
    return {key: Path(text).name if is_home(text) else text for key, text in hidden.items()}


def _has_secret(key: str, text: str) -> bool:
    setting = {key: text if key == "preset" else parse_yaml(text, f"The value of {key}")}
    return as_json(hide_secrets(setting)) != as_json(setting)


def _job(out: Path, config: Config, choice: Mapping[str, str], plain_label: str) -> Job:
    given, parts = (
        [text if key == "preset" else f"{key}={text}" for key, text in values.items()]
        for values in (choice, _shown(choice))
    )
    plain, shown = ("-".join([config.env.name, *each]) for each in (given, parts))
    name = re.sub(r"[^\w.=+-]+|^[.-]+", "_", shown, flags=re.ASCII)[:MAX_NAME_LENGTH]
    if name != plain:
        name = f"{name.strip('_')}-{zlib.crc32(plain.encode(errors='replace')):08x}".lstrip(".-")
    label = ", ".join(parts) or plain_label
    return Job(RunFolder(out / f"{name}-seed{config.seed}"), config, label)
