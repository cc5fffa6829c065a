"""What ``rainbowx plot`` can draw. It imports nothing slow, so that help stays quick."""

import re
from collections.abc import Collection, Sequence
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


def choose_panels(names: Sequence[str], logged: Collection[str]) -> dict[str, Panel]:
    """Each name is one of `PANELS`, `auxiliary`, or one of the keys `logged` in `train` rows."""
    tasks = {
        key: Panel("train", key, f"Loss: {match[1].replace('_', ' ')}, member {match[2]}")
        for key in logged
        if (match := _TASK_LOSS.fullmatch(key))
    }
    known = {key: Panel("train", key, key) for key in logged} | tasks | PANELS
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
