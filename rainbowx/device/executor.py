"""The one place that decides how work runs: eagerly or recorded, with kernels or without."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol

from torch import Tensor

from rainbowx import kernels
from rainbowx.device.backends import Backend
from rainbowx.device.cuda_graphs import CaptureError
from rainbowx.device.tape import Tape
from rainbowx.device.watch import Watch
from rainbowx.kernels import calls
from rainbowx.system.torch_internals import StoragesHeldInPlace, active_mode

WORTHWHILE_REPLAYS = 64
"""A recording that goes stale sooner than this has probably cost more than it saved."""
MOST_PATIENCE_CALLS = 256

logger = logging.getLogger("rainbowx")


class Work(Protocol):
    """A computation on tensors. It reads nothing but its own attributes, and what they hold."""

    def prepare(self) -> None:
        """Take account of changes to those attributes."""

    def __call__(self) -> Tensor: ...


class Executor:
    """Runs `work` in the fastest way that gives what eager PyTorch would give.

    Args:
        use_kernels: Whether the CPU may use the C++ kernels.
        compiler: Turns the work into compiled code, if that is wanted.
    """

    def __init__(
        self,
        work: Work,
        backend: Backend,
        use_kernels: bool,
        compiler: Callable[[Any], Callable[[], Tensor]] | None = None,
    ) -> None:
        self._work, self._backend, self._compiler = work, backend, compiler
        self._on_cpu = backend.device.type == "cpu"
        self._use_kernels = use_kernels
        self._watch: Watch | None = None
        self._recording: Callable[[], Tensor] | None = None
        self._name = type(work).__name__
        self._failure: str | None = None
        """Why the latest capture failed, if it did."""
        self._calls = 0
        """Since the work last changed."""
        self._patience = 0
        """The calls that the work must stay unchanged for, before it is recorded again."""
        self.changes = 0
        """A count that rises whenever the work may have changed."""

    def __call__(self) -> Tensor:
        """Queue the work. The result is valid until the next call."""
        if self._recording is not None:
            with StoragesHeldInPlace():
                if self._watch is not None and not self._watch.changed():
                    self._calls += 1
                    return self._recording()
        watch = self.refresh()
        self._calls += 1
        if watch.obstacle:
            return self._run_eagerly()
        records = self._calls > self._patience
        # A user's code might itself wait for a tensor to be shared.
        with StoragesHeldInPlace() if watch.built_in else nullcontext():
            run = self._record(watch) if records else self._run_eagerly
            result = run()
            if records or self._calls == 1:
                self._watch = Watch(vars(self._work), self._backend.device, earlier=watch)
                self._recording = run if records and not self._watch.obstacle else None
        return result

    def refresh(self) -> Watch:
        """Drop the recording if it is stale, and let the work take account of what has changed."""
        if self._watch is not None and self._watch.changed():
            # Work that keeps changing runs eagerly for longer and longer between recordings.
            if self._calls >= self._patience + WORTHWHILE_REPLAYS:
                self._patience = 0
            elif self._recording is not None:
                self._patience = min(2 * self._patience + 1, MOST_PATIENCE_CALLS)
            self._watch, self._recording, self._calls = None, None, 0
        # A watch does not look past an obstacle, so it would miss changes there.
        if self._watch is None or self._watch.obstacle:
            self._work.prepare()
            self.changes += 1
        if self._watch is None:
            self._watch = Watch(vars(self._work), self._backend.device)
        return self._watch

    def describe(self) -> str:
        """How the work runs and, if that is a slow way, why."""
        obstacle, recording = self.refresh().obstacle, self._backend.recording_name
        if isinstance(self._recording, Tape):
            obstacle = self._recording.obstacle
        obstacle = obstacle or self._failure
        if obstacle:
            way = f"eager, since {obstacle}"
        elif self._compiler:
            way = "compiled" if self._on_cpu or not recording else f"compiled, in {recording}"
        else:
            way = f"replayed from {recording}" if recording else "eager, since graphs is false"
        if not self._on_cpu or way == "compiled":
            return way
        if not (self._use_kernels and calls.enabled()):
            return f"{way}; no C++ kernels, since they are turned off"
        if active_mode() or getattr(self._work, "precision", "float32") != "float32":
            return f"{way}; no C++ kernels in the networks, since they take only plain float32"
        return f"{way}; {kernels.describe(*vars(self._work).values())}"

    def _run_eagerly(self) -> Tensor:
        if not (self._use_kernels and self._on_cpu):
            return self._work()
        built_in = self._watch is not None and self._watch.built_in
        with kernels.accelerate(*vars(self._work).values(), built_in=built_in):
            return self._work()

    def _record(self, watch: Watch) -> Callable[[], Tensor]:
        self._failure = None
        run = self._compiler(self._work) if self._compiler else self._run_eagerly
        if self._compiler and self._on_cpu:  # A tape cannot see into compiled code.
            return run
        # A user's code, or compiled code, may launch kernels that no scheduler can see.
        branched = watch.built_in and not self._compiler
        try:
            return self._backend.capture(run, watch.generators, watch.tensors, branched)
        except CaptureError as error:
            self._failure = str(error)
            logger.warning("%s runs without a CUDA graph, since %s.", self._name, self._failure)
            return run
