"""Refusing a checkpoint whose checksums match, but whose contents no run could have saved."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rainbowx.agent.build import replay_arguments
from rainbowx.config.fields import MAX_COUNT
from rainbowx.config.schema import Config
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError, RunError
from rainbowx.store.checkpoint import Checkpoint, first_fault

Record = TypeVar("Record")


@contextmanager
def restoring(saved: Checkpoint) -> Iterator[None]:
    """Turns the complaint of whichever part is given its state into an error that names `saved`."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # A user's part may have changed since, so the message does not call the file damaged.
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        cause = cause.partition("\n")[0].rstrip(".")
        raise InputError(f"The checkpoint {saved.path} cannot be restored: {cause}.") from error


def saved_record(saved: Checkpoint | None, name: str, dataclass: type[Record]) -> Record:
    """One of the details as its dataclass, whose whole numbers are all counts."""
    if saved is None:
        return dataclass()
    with restoring(saved):
        text = json.dumps(saved.details.get(name, {}))
        try:
            record: Any = TypeAdapter(dataclass).validate_json(text, strict=True)
        except ValidationError as error:
            raise ValueError(first_fault(error, name)) from None
        for key, value in asdict(record).items():
            if isinstance(value, int) and not 0 <= value <= MAX_COUNT:
                raise ValueError(f"{name}.{key} is not a count")
    return record


def check_checkpoint(saved: Checkpoint, config: Config, spec: ObservationSpec) -> None:
    """Refuse what would be restored without complaint, and then fail or hang in training."""
    with restoring(saved):
        for name, value in replay_arguments(config, spec).items():
            _require(getattr(saved.replay, name) == value, f"its replay has another {name}")
        _require(saved.replay.has_actions_below(spec.actions), "its replay has an unknown action")
        if (actions := saved.details.get("unfinished_actions")) is not None:
            known = len(actions) == config.env.count and max(actions) < spec.actions
            _require(known, "the actions of its last step do not fit the environments")
        _check_learner(saved.arrays["learner"], saved, config)


def _check_learner(state: Mapping[str, np.ndarray], saved: Checkpoint, config: Config) -> None:
    for name, array in state.items():
        _require(np.isfinite(array).all(), f"{name} is not finite")
        _require(not name.endswith("returns.unit") or (array > 0).all(), f"{name} is not positive")
    _require(0 <= state["updates"].item() <= MAX_COUNT, "its number of updates is not a count")
    keys, results = state["pending_keys"], state["pending_results"]
    fault = "the priorities that it has yet to write do not fit its replay"
    _require(len(keys) == len(results), fault)
    if len(keys):
        members, batch_size = saved.replay.members, config.learning.batch_size
        _require(keys.dtype == np.int64 and keys.shape[1:] == (members, batch_size), fault)
        _require(0 <= keys.min() <= keys.max() < saved.replay.keys.stop, fault)
        _require(results.ndim == 2 and results.shape[1] > keys[0].size, fault)
        least = results[:, : keys[0].size].min() + config.replay.priority_offset
        _require(least >= 0 or not config.replay.alpha, fault)


def _require(condition: bool | np.bool_, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
