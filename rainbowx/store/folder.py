"""The run folder: what it holds, who may write to it, and which configs may continue it."""

import fcntl
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil

from rainbowx.config.loading import validate
from rainbowx.config.schema import Config
from rainbowx.config.text import format_yaml, read_yaml
from rainbowx.errors import InputError
from rainbowx.store.files import DamagedFileError, set_aside, write_atomically, writing
from rainbowx.store.migrations import current_version, migrate
from rainbowx.system.paths import user_path
from rainbowx.system.privacy import as_json, hide_secrets

# The settings that cannot change what has been learned so far.
FREE_ON_RESUME = re.compile(
    r"steps|updates|device|threads|graphs|kernels|compile|deterministic|env\.workers"
    r"|(log|checkpoint)\..*|evaluation\.(on_interrupt|video)"
)


class InUseError(InputError):
    """Another process holds a folder's lock."""


class RunFolder:
    """The paths of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock_descriptor = -1
        self._point_at(user_path(path))

    def _point_at(self, path: Path) -> None:
        self.path = path
        self.config = self.path / "config.yaml"
        self.record = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / "model.safetensors"
        self.best = self.path / "best.safetensors"
        self.checkpoints = self.path / "checkpoint"
        self.snapshots = self.path / "snapshots"
        self.label = self.path / "label.txt"

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step-{step:010}.safetensors"

    def video(self, step: int) -> Path:
        return self.path / "videos" / f"step-{step:010}.mp4"

    def has_metrics(self) -> bool:
        return self.metrics.exists() and self.metrics.stat().st_size > 0

    def read_config(self) -> Config:
        """The run's config. Nothing that it names is imported."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}.")
        try:
            return validate(read_yaml(self.config))
        except InputError as error:
            raise InputError(f"In {self.config}:\n{error}") from None

    def read_record(self) -> dict[str, Any]:
        """``run.json``: how far the run has got, and what it ran on. Empty before it starts."""
        if not self.record.exists():
            return {}
        try:
            record: dict[str, Any] = json.loads(self.record.read_bytes())
            version = record.pop("version")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedFileError(self.record, error) from None
        migrate(self.record, "record", version, {}, record)
        if not all(isinstance(record.get(key), int) for key in ("finished", "step", "updates")):
            raise DamagedFileError(self.record, "it does not say how far the run has got")
        return record

    def progress(self) -> dict[str, Any]:
        """The record, or nothing if it is damaged. Continuing the run then writes a new one."""
        with suppress(DamagedFileError):
            return self.read_record()
        return {}

    def old_budgets(self) -> list[Any]:
        """The budgets that the run's schedules followed before they followed its present one."""
        launches = self.progress().get("launches", [])
        return [launch["old_budget"] for launch in launches if "old_budget" in launch]

    def is_finished(self, config: Config) -> bool:
        """Whether the run has spent the budget of `config` and made its last evaluation."""
        record = self.progress()
        return bool(record.get("finished")) and config.spent(record["step"], record["updates"]) >= 1

    def check(self, config: Config) -> None:
        """Refuse a folder that holds anything but a run that `config` may continue."""
        if self.config.exists():
            lead = f"{self.path} holds a run with a different config. Choose another --out."
            require_same_run(self.read_config(), config, lead)
        for part in (self.record, self.metrics, self.model, self.best, self.checkpoints):
            if part.exists() and not self.config.exists():
                raise InputError(f"{part} exists, but is not of a run that can be continued.")

    def check_budget(self, config: Config, step: int) -> None:
        """Refuse a budget that a run at `step` has already passed."""
        if config.steps and step >= config.steps + config.env.count:
            raise InputError(f"{self.path} is already at step {step:,}, past this budget.")

    def is_in_use(self) -> bool:
        """Whether a process holds the folder's lock now."""
        try:
            with (self.path / ".lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def locked(self, new: bool = False) -> Iterator[None]:
        """Make the folder, and keep other processes out of it. The lock ends with this process."""
        lock, new = self.path / ".lock", new or not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = lock.open("ab")
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a folder: {error.strerror}.") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUseError(f"{self.path} is in use by another process.") from None
            except OSError as error:
                message = "%s cannot be locked (%s), so do not start a second run in it."
                logging.getLogger("rainbowx").warning(message, self.path, error.strerror)
            self._lock_descriptor = file.fileno()
            try:
                yield
            finally:
                # A run that was refused before it began leaves nothing behind.
                with suppress(OSError):
                    if list(self.path.iterdir()) == [lock]:
                        lock.unlink()
                        if new:
                            self.path.rmdir()

    def follow(self) -> bool:
        """Find a locked folder again, if it was moved. Returns False if it no longer exists."""

        def holds_lock(folder: Path) -> bool:
            with suppress(OSError):
                return os.path.samestat((folder / ".lock").stat(), os.fstat(self._lock_descriptor))
            return False

        if holds_lock(self.path):
            return True
        for file in psutil.Process().open_files():
            if holds_lock(folder := Path(file.path).parent):
                logging.getLogger("rainbowx").warning("%s is now at %s.", self.path, folder)
                self._point_at(folder)
                return True
        return False

    def replacement(self) -> "RunFolder":
        """A new, empty folder beside this one."""
        with writing(parent := self.path.parent):
            parent.mkdir(parents=True, exist_ok=True)
            return RunFolder(mkdtemp(prefix=f"{self.path.name}-rescued-", dir=parent))

    def write_config(self, config: Config) -> None:
        write_atomically(self.config, format_yaml(config.as_given()).encode())

    def write_record(self, record: dict[str, Any]) -> None:
        if self.record.exists() and not self.progress():
            set_aside(self.record)
        text = json.dumps({**record, "version": current_version("record")}, indent=2)
        write_atomically(self.record, f"{text}\n".encode())


def dated_folder(config: Config) -> Path:
    """A new, empty folder under ``runs/``, named for the time and the environment."""
    name = re.sub(r"[^\w.-]+", "-", config.env.name)
    stem = f"{datetime.now():%Y-%m-%d-%H%M%S}-{name}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not path.exists():
                raise InputError(f"Cannot make {path}: {error.strerror}.") from None
    return path


def comparable(config: Config) -> dict[str, Any]:
    """The settings as JSON values. Secrets are hidden, so a run may resume with a new key."""
    return as_json(hide_secrets(config.model_dump()))


def require_same_run(before: Config, after: Config, lead: str) -> None:
    """Refuse, with `lead` and the differences, settings that cannot continue the run."""
    changes = [
        f"  {key}: {json.dumps(old)} there, {json.dumps(new)} here"
        for key, old, new in differences(comparable(before), comparable(after))
        if not FREE_ON_RESUME.fullmatch(key)
    ]
    if changes:
        raise InputError("\n".join([lead, *changes]))


def differences(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key at which two dumps of a config differ, with both values."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield key, before, after


def require_trust(paths: list[str], source: Path, trust_code: bool) -> None:
    """Refuse to import what a file names, unless the user has asked for that."""
    if paths and not trust_code:
        raise InputError(
            f"{source} names code that opening it would run: {', '.join(paths)}. If you trust it, "
            "add --trust-code (in Python, trust_code=True)."
        )
