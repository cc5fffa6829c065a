"""What ``rainbowx plot`` can draw. It imports nothing slow, so that help stays quick."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rainbowx.errors import InputError, did_you_mean

AUXILIARY = "auxiliary"
_TASK_LOSS = re.compile(r"loss_(?!member_\d)(.+)_(\d+)")


class Panel(NamedTuple):
    """The value under `key` in the metrics' rows of one `kind`."""

    kind: str
    key: str
    label: str


PANELS = {
    "return": Panel("episode", "return", "Training return"),
    "evaluation": Panel("eval", "mean", "Evaluation return"),
    "loss": Panel("train", "loss", "Loss"),
    "q": Panel("train", "q", "Mean Q on batches"),
    "fixed-q": Panel("eval", "q", "Mean Q on fixed states"),
    "speed": Panel("train", "steps_per_second", "Steps per second"),
}


def known_panels(logged: Iterable[str]) -> dict[str, Panel]:
    """`PANELS`, and a panel for each of the keys `logged` in `train` rows."""
    return {key: Panel("train", key, _label(key)) for key in logged} | PANELS


def _label(key: str) -> str:
    task = _TASK_LOSS.fullmatch(key)
    return f"Loss: {task[1].replace('_', ' ')}, member {task[2]}" if task else key


def choose_panels(names: Sequence[str], logged: Iterable[str]) -> dict[str, Panel]:
    """Each name is `auxiliary`, which stands for all tasks' losses, or one of the known panels."""
    known = known_panels(logged)
    tasks = {key: panel for key, panel in known.items() if _TASK_LOSS.fullmatch(key)}
    panels: dict[str, Panel] = {}
    for name in names:
        if name == AUXILIARY and not tasks:
            raise InputError("None of these runs has logged the loss of an auxiliary task.")
        if name != AUXILIARY and name not in known:
            raise InputError(
                f"There is no panel '{name}'.{did_you_mean(name, [*known, AUXILIARY])}"
            )
        panels |= tasks if name == AUXILIARY else {name: known[name]}
    return panels
