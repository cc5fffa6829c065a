"""A run in its folder: the loop, with its logs, evaluations, checkpoints and stops."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from shlex import quote
from signal import SIGINT
from time import monotonic
from typing import Any, Self

import numpy as np
import torch

from rainbowx.config.fields import Unit
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import open_backend, torch_settings
from rainbowx.envs.pool import probe
from rainbowx.errors import InputError, RunError
from rainbowx.evaluate.playing import Scores
from rainbowx.store.checkpoint import write_checkpoint, write_state
from rainbowx.store.folder import RunFolder, comparable, dated_folder
from rainbowx.store.metrics import MetricsWriter, Row
from rainbowx.store.models import write_model
from rainbowx.system.machine import describe_machine
from rainbowx.train.callbacks import Callback, Notifier
from rainbowx.train.evaluations import EvaluationState, Evaluator
from rainbowx.train.initial import check_spaces, resumable_checkpoint
from rainbowx.train.journal import Journal, Window
from rainbowx.train.loop import Loop
from rainbowx.train.memory import MemoryWatch
from rainbowx.train.observers import build_observers
from rainbowx.train.recovery import finish_step
from rainbowx.train.resources import split_cpu, training_envs
from rainbowx.train.restoring import check_checkpoint, saved_record
from rainbowx.train.signals import Interrupted, StopSignals
from rainbowx.train.sizes import check_sizes

MEMORY_CHECK_STEPS = 1_000

logger = logging.getLogger("rainbowx")


class Trainer:
    """Trains the agent of `config` in the folder `out`, continuing any run that is there.

    It seeds the global generators of torch, `np.random` and `random`, and sets torch's thread
    count until it is closed.

    Args:
        config: The run's settings, from `load_config`.
        out: The run folder. If None, a new folder under ``runs/`` is named for the date.
        callbacks: The `Callback` objects to call at each event, in this order.
        began: The `time.monotonic()` that the rows' `seconds` count from. If None, it is now.

    Attributes:
        config: The run's settings.
        folder: The run folder. Its `path` is a `Path`.
        loop: Holds the run's `envs`, `replay`, `learner` and `policy`.
        device: The torch device that the run learns on.
        resumed_from: The step of the checkpoint that it started from, or None for a new run.
        show_evaluation: If set, it is called before each step of an evaluation, with the numbers
            of episodes and steps played so far.
    """

    def __init__(
        self,
        config: Config,
        out: str | os.PathLike[str] | None = None,
        callbacks: Sequence[Callback] = (),
        began: float | None = None,
    ) -> None:
        began = began or monotonic()
        if not config.env.name:
            raise InputError("There is nothing to train on: set env.game or env.id.")
        self.config = config
        self._callbacks: list[Callback[Trainer]] = [*build_observers(config), *callbacks]
        self._notify = Notifier(self, self._callbacks)
        self._signals = StopSignals()
        self._stopping = self._in_step = False
        self.show_evaluation: Callable[[int, int], object] | None = None
        backend = open_backend(config.device, config.graphs)
        self.device = backend.device
        with ExitStack() as stack:
            self.folder = folder = RunFolder(dated_folder(config) if out is None else out)
            stack.enter_context(folder.locked(new=out is None))
            saved = resumable_checkpoint(folder, config)
            details = saved.details if saved else {}
            spec = probe(config.env.settings(evaluation=True))
            check_sizes(config, spec, self.device.type == "cpu")
            threads = details["threads"] if details.get("device") == self.device.type else None
            self.cpu = split_cpu(config, self.device.type == "cuda", threads)
            stack.enter_context(torch_settings(self.cpu.threads, self.device, config.deterministic))
            # An environment may draw on it as it starts.
            torch.manual_seed(derive(config.seed, Stream.ENVIRONMENTS))
            envs = stack.enter_context(training_envs(config, self.cpu))
            if spec.meaning() != envs.spec.meaning():
                raise InputError("env.eval_kwargs must not change the observations or the actions.")
            check_spaces(config, envs.spec, saved)
            if saved is not None:
                check_checkpoint(saved, config, spec)
            self.loop = Loop(config, envs, backend, saved)
            self.resumed_from = self.step if saved else None
            if not folder.is_finished(config):
                folder.write_config(config)
            writer = MetricsWriter(folder.metrics, details.get("rows", 0), self.step)
            stack.callback(writer.close)
            window = saved_record(saved, "window", Window)
            self._journal = Journal(self.loop, writer, began - details.get("seconds", 0), window)
            self._evaluations = saved_record(saved, "evaluations", EvaluationState)
            self._evaluator = Evaluator(config, self.loop.policy, self.cpu.workers)
            self._launches = [*details.get("launches", []), self._describe_launch()]
            self._saved_at, self._saved_step = monotonic(), self.step
            self._unfinished_actions: list[int] | None = details.get("unfinished_actions")
            self._stack = stack.pop_all()

    @property
    def step(self) -> int:
        """The steps taken so far, over all environments."""
        return self.loop.progress.step

    @property
    def spent(self) -> float:
        """The fraction of the budget that is spent."""
        return self.config.spent(self.step, self.loop.learner.updates)

    @property
    def signalled(self) -> bool:
        """Whether a signal is waiting to stop the run. A slow callback should then return."""
        return self._signals.first is not None

    def run(self) -> Row:
        """Train to the end of the budget, and return the row of the last evaluation.

        On SIGINT, SIGTERM or SIGHUP it saves, then raises a KeyboardInterrupt. It also saves before
        it passes on an error of an environment, an evaluation or a callback.
        """
        self._notify, self._stopping = Notifier(self, self._callbacks), False
        with self._signals.catching(), ExitStack() as stack:
            for callback in self._callbacks:
                callback.on_start(self)
                stack.callback(callback.on_end, self)
            try:
                # Files that the run writes from now on no longer show the budget that it had.
                rescheduled = self.loop.schedules.old_budget and self.spent < 1
                if rescheduled or (self.resumed_from is None and not self.step):
                    self.save()
                self._train()
                self._finish()
            except Interrupted as interrupted:
                self._pause(interrupted.number)
            except BaseException:
                with suppress(RunError):  # The first error is the one to report.
                    if self._save_if_sound():
                        logger.warning(
                            "Saved at step %s. %s", f"{self.step:,}", self._how_to_resume()
                        )
                raise
            self._notify.raise_error()
        assert self._evaluations.latest is not None
        return self._evaluations.latest

    def stop(self) -> None:
        """End the run after this step, with an evaluation and a checkpoint. It can be resumed."""
        self._stopping = True

    def save(self) -> None:
        """Write a checkpoint, then the model and the record. Call it between steps."""
        self._notify("on_checkpoint", self._save())
        self._notify.raise_error()

    def close(self) -> None:
        """End the workers and release the run folder. Leaving a ``with`` block calls it."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _save(self, amending: Path | None = None) -> Path:
        """`amending` is a checkpoint of this same step, whose replay need not be written again."""
        began, journal = monotonic(), self._journal
        checkpoint = self.loop.checkpoint()
        details = {
            **checkpoint.details,
            "config": comparable(self.config),
            "unfinished_actions": self._unfinished_actions,
            "rows": journal.writer.rows,
            "seconds": journal.seconds,
            "window": asdict(journal.window),
            "evaluations": asdict(self._evaluations),
            "threads": self.cpu.threads,
            "device": self.device.type,
            "launches": self._launches,
        }
        checkpoint = replace(checkpoint, details=details)
        with self._signals.shielded():
            folder = self._find_folder()
            journal.writer.sync()
            if amending is not None and amending.parent == folder.checkpoints:
                write_state(path := amending, checkpoint)
            else:
                path = write_checkpoint(folder.checkpoints, checkpoint)
            self._saved_step = self.step
            self._write_model(folder.model)
            record = {"step": self.step, "updates": self.loop.learner.updates}
            finished = self.spent >= 1 and self._is_evaluated()
            folder.write_record({"finished": finished, **record, "launches": self._launches})
        self._saved_at = monotonic()
        journal.leave_out(self._saved_at - began)
        return path

    def _save_if_sound(self) -> bool:
        """Save, unless the agent itself was cut off in the middle of a step."""
        if self._in_step:
            return False
        # If the environments hang or fail here, they close, and then give the state that they kept.
        with suppress(RunError, Interrupted):
            self.loop.envs.state()
        self._notify("on_checkpoint", self._save())
        return True

    def _find_folder(self) -> RunFolder:
        """The run folder, wherever it is now. If it is gone, the run stops in a new one."""
        if not (lost := self.folder).follow():
            self.folder = folder = lost.replacement()
            self._stack.enter_context(folder.locked())
            folder.write_config(self.config)
            self._journal.writer.move_to(folder.metrics)
            self._notify.error = RunError(f"{lost.path} is gone. The run is now in {folder.path}")
        return self.folder

    def _train(self) -> None:
        config, loop, journal = self.config, self.loop, self._journal
        memory = MemoryWatch(loop.replay, config.steps and config.steps - self.step)
        snapshot_every = config.checkpoint.snapshot_period, config.checkpoint.unit
        snapshots = self._periods(*snapshot_every)
        next_memory_check = self.step + MEMORY_CHECK_STEPS
        journal.restart_stopwatch()
        while self._unfinished_actions or (self.spent < 1 and not self._stopping):
            if not self._unfinished_actions:
                self._evaluate_if_due()
                if monotonic() - self._saved_at >= config.checkpoint.period_seconds:
                    self.save()
                self._obey_requests()
            self._advance()
            if (periods := self._periods(*snapshot_every)) > snapshots:
                snapshots = periods
                self._write_model(self._find_folder().snapshot(self.step))
            self._notify("on_step")
            if self.step >= next_memory_check:
                next_memory_check = self.step + MEMORY_CHECK_STEPS
                memory.check()

    def _advance(self) -> None:
        """Take one step, and write its rows."""
        loop, journal, unfinished = self.loop, self._journal, self._unfinished_actions
        step_after = self.step + (0 if unfinished else loop.envs.count)
        self._in_step, self._unfinished_actions = True, None
        try:
            if unfinished:
                episodes = finish_step(loop, np.array(unfinished), self._after_update)
            else:
                episodes = loop.advance(self._after_update)
        except BaseException:
            if loop.envs.closed and loop.envs.unfinished_actions is not None:
                # Only the environments failed, and a resumed run can give them these actions again.
                self._unfinished_actions = loop.envs.unfinished_actions.tolist()
                self._in_step, loop.progress.step = False, step_after
            raise
        for episode in episodes:
            self._notify("on_episode", journal.episode(episode))
        if journal.train_row_is_due():
            self._notify("on_train", journal.train())
        self._in_step = False

    def _after_update(self, metrics: dict[str, float] | None) -> None:
        if metrics is not None:
            self._journal.gather(metrics)
        if self.config.log.unit == "updates" and self._journal.train_row_is_due():
            self._notify("on_train", self._journal.train())

    def _finish(self) -> None:
        saved = None
        if self._is_evaluated():
            if self.folder.is_finished(self.config):
                return
        else:
            # An evaluation may take the whole process down with it.
            self._obey_requests()
            saved = self._save()
            scores, values = self._evaluate()
            window = self._journal.window
            if (window.step, window.updates) != (self.step, self.loop.learner.updates):
                self._notify("on_train", self._journal.train(closing=True))
            self._evaluations.periods = self._evaluation_periods()
            self._record_evaluation(scores, values)
        self._notify("on_checkpoint", self._save(amending=saved))

    def _pause(self, number: int) -> None:
        saved = self._save_if_sound()
        if saved and self.config.evaluation.on_interrupt and number == SIGINT:
            # This row comes after the checkpoint, so a resume drops it. A second signal skips it.
            self._signals.first = None
            with suppress(Interrupted):
                if not self.loop.envs.closed:
                    self._notify("on_evaluation", self._journal.write("eval", self._evaluate()[1]))
        stopped = f"Stopped at step {self.step:,}"
        stopped += "" if saved else f", and last saved at step {self._saved_step:,}"
        raise Interrupted(number, f"{stopped}. {self._how_to_resume()}") from self._notify.error

    def _evaluate_if_due(self) -> None:
        state = self._evaluations
        if (periods := self._evaluation_periods()) > state.periods:
            if state.allows(self.step, self.config.evaluation.max_share):
                scores, values = self._evaluate()
                self._write_model(self._find_folder().model)
                self._record_evaluation(scores, values)
            state.periods = periods

    def _evaluate(self) -> tuple[Scores, dict[str, Any]]:
        def progress(episodes: int, steps: int) -> None:
            self._obey_requests()
            if self.show_evaluation is not None:
                self.show_evaluation(episodes, steps)

        with self._untimed():
            scores, values = self._evaluator.evaluate(self.step, self._evaluations, progress)
        return scores, {"updates": self.loop.learner.updates, **values}

    def _record_evaluation(self, scores: Scores, values: dict[str, Any]) -> None:
        state, folder = self._evaluations, self._find_folder()
        # Of equally good models, the later has had more training.
        if state.best_mean is None or values["mean"] >= state.best_mean:
            self._write_model(folder.best)
            state.best_mean = values["mean"]
        state.latest = self._journal.write("eval", values)
        state.count(scores)
        with self._untimed():
            self._notify("on_evaluation", state.latest)

    @contextmanager
    def _untimed(self) -> Iterator[None]:
        """Keeps the block's time out of `steps_per_second`."""
        began = monotonic()
        yield
        self._journal.leave_out(monotonic() - began)

    def _is_evaluated(self) -> bool:
        latest = self._evaluations.latest
        return latest is not None and latest.get("step") == self.step

    def _evaluation_periods(self) -> int:
        return self._periods(self.config.evaluation.period, self.config.evaluation.unit)

    def _periods(self, period: int | None, unit: Unit) -> int:
        """How many whole periods have passed."""
        return self.loop.clock(unit) // period if period else 0

    def _obey_requests(self) -> None:
        """Leave the loop if a signal or a callback's error is waiting."""
        if self._signals.first is not None:
            raise Interrupted(self._signals.first)
        self._notify.raise_error()

    def _write_model(self, path: Path) -> None:
        write_model(path, self.loop.policy, self.config, self.loop.spec, self.step)

    def _how_to_resume(self) -> str:
        trust = " --trust-code" if self.config.named_code() else ""
        return f"Continue with: rainbowx train --resume {quote(str(self.folder.path))}{trust}"

    def _describe_launch(self) -> dict[str, Any]:
        gpu = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None
        where = {"device": str(self.device), "gpu": gpu, **asdict(self.cpu)}
        changes = {"old_budget": self.loop.schedules.old_budget, "lost": self.loop.lost}
        changes = {name: change for name, change in changes.items() if change}
        return {"from_step": self.step, **changes, **where, **describe_machine()}
