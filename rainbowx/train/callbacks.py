"""The events of a run, and what a callback may use of the trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from rainbowx.config.schema import Config
from rainbowx.store.folder import RunFolder
from rainbowx.store.metrics import Row
from rainbowx.train.loop import Loop


class TrainerView(Protocol):
    """The part of a `Trainer` that a callback may use.

    Attributes:
        config: The run's settings.
        folder: The run folder. Its `path` is where a callback may keep files.
        loop: Holds the run's `envs`, `replay`, `learner` and `policy`.
    """

    config: Config
    folder: RunFolder
    loop: Loop

    @property
    def step(self) -> int:
        """The steps taken so far, over all environments."""

    @property
    def spent(self) -> float:
        """The fraction of the budget that is spent."""

    @property
    def signalled(self) -> bool:
        """Whether a signal is waiting to stop the run. A slow callback should then return."""

    def stop(self) -> None:
        """End the run after this step, with an evaluation and a checkpoint. It can be resumed."""

    def save(self) -> None:
        """Write a checkpoint and the latest model. Call it between steps, as from `on_step`."""


# This lets an override annotate `trainer` as either a `TrainerView` or a whole `Trainer`.
AnyTrainer = TypeVar("AnyTrainer", bound=TrainerView)


class Callback(Generic[AnyTrainer]):
    """Subclass it, override the events that you need, and pass an instance to the `Trainer`."""

    def on_start(self, trainer: AnyTrainer) -> None:
        """Called before the first step of a new or a resumed run.

        Args:
            trainer: The trainer. `TrainerView` lists what a callback may use of it.
        """

    def on_step(self, trainer: AnyTrainer) -> None:
        """Called after every environment has taken a step.

        Args:
            trainer: The trainer. Its `stop()` ends the run.
        """

    def on_episode(self, trainer: AnyTrainer, row: Row) -> None:
        """Called when a training episode has ended.

        Args:
            trainer: The trainer.
            row: The `episode` row of ``metrics.jsonl``, with the `return` and the `length`.
        """

    def on_train(self, trainer: AnyTrainer, row: Row) -> None:
        """Called once in each `log.period`.

        Args:
            trainer: The trainer.
            row: The `train` row of ``metrics.jsonl``, with the `loss` and the other metrics.
        """

    def on_evaluation(self, trainer: AnyTrainer, row: Row) -> None:
        """Called when an evaluation has ended.

        Args:
            trainer: The trainer.
            row: The `eval` row of ``metrics.jsonl``, with the `returns` and their `mean`.
        """

    def on_checkpoint(self, trainer: AnyTrainer, path: Path) -> None:
        """Called when a checkpoint is on disk.

        Args:
            trainer: The trainer.
            path: The checkpoint's folder.
        """

    def on_end(self, trainer: AnyTrainer) -> None:
        """Called just before `Trainer.run` returns or raises.

        Args:
            trainer: The trainer.
        """


class Notifier:
    """Calls the callbacks, and holds back the first error until the run has been saved.

    A callback that has raised hears of no further event.
    """

    def __init__(self, trainer: TrainerView, callbacks: Sequence[Callback]) -> None:
        self._trainer, self._callbacks = trainer, list(callbacks)
        self.error: BaseException | None = None

    def __call__(self, event: str, *arguments: object) -> None:
        for callback in self._callbacks:
            try:
                getattr(callback, event)(self._trainer, *arguments)
            except BaseException as error:
                self._callbacks = [other for other in self._callbacks if other is not callback]
                self.error = self.error or error

    def raise_error(self) -> None:
        if (error := self.error) is not None:
            self.error = None
            raise error
