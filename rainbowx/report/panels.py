"""What ``rainbowx plot`` can draw. It imports nothing slow, so that help stays quick."""

from typing import NamedTuple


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
