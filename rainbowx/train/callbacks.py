"""The events of a run."""

from pathlib import Path
from typing import TYPE_CHECKING

from rainbowx.store.metrics import Row

if TYPE_CHECKING:
    from rainbowx.train.trainer import Trainer


class Callback:
    """Override the events that you need. Rows are those of ``metrics.jsonl``."""

    def on_start(self, trainer: "Trainer") -> None:
        """Before the first step, also of a resumed run."""

    def on_step(self, trainer: "Trainer") -> None:
        """After every environment has taken a step. Call ``trainer.stop()`` to end the run."""

    def on_episode(self, trainer: "Trainer", row: Row) -> None:
        """A whole game has ended."""

    def on_train(self, trainer: "Trainer", row: Row) -> None:
        """A `train` row has been written."""

    def on_evaluation(self, trainer: "Trainer", row: Row) -> None:
        """An evaluation has ended."""

    def on_checkpoint(self, trainer: "Trainer", path: Path) -> None:
        """A checkpoint is on disk."""

    def on_end(self, trainer: "Trainer") -> None:
        """`run` is about to return or raise."""
