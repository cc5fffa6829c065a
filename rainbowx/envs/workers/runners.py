"""Where a shard runs: in this process or in a worker. Both take one call at a time."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from pickle import dumps, loads
from select import POLLIN, poll
from typing import Any

from rainbowx.envs.interface import Recipe
from rainbowx.envs.workers.board import Board
from rainbowx.envs.workers.channel import Channel
from rainbowx.envs.workers.shard import Rules, Shard
from rainbowx.errors import InputError, RunError

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
LIVENESS_PERIOD_SECONDS = 0.5
CLOSE_PATIENCE_SECONDS = 2.0


def describe_failure(error: Exception) -> InputError | RunError:
    """An environment's exception as one of ours, with the place where it was raised."""
    if isinstance(error, InputError):
        return error
    trace = error.__traceback__
    assert trace is not None
    while trace.tb_next is not None:
        trace = trace.tb_next
    place = f"{trace.tb_frame.f_code.co_filename}, line {trace.tb_lineno}"
    return RunError(f"An environment failed with {type(error).__name__}: {error} ({place}).")


class LocalRunner:
    """Does each call's work when its result is asked for."""

    def __init__(self, recipe: Recipe, rules: Rules, board: Board, indices: range) -> None:
        self.indices = indices
        self._shard: Shard | None = None
        self._plan = (recipe, rules, board, indices)
        self._call: tuple[str, tuple] = ("", ())

    def post(self, method: str, *arguments: Any) -> None:
        self._call = (method, arguments)

    def result(self) -> Any:
        method, arguments = self._call
        try:
            if self._shard is None:
                self._shard = Shard(*self._plan)
            return getattr(self._shard, method)(*arguments)
        except InputError:
            raise
        except Exception as error:
            raise describe_failure(error) from error

    def hang_up(self) -> None:
        if self._shard is not None:
            self._shard.close()

    def join(self) -> None:
        pass


class WorkerRunner:
    """A fresh interpreter that runs a shard on a board in shared memory."""

    def __init__(self, indices: range, memory_descriptor: int) -> None:
        self.indices = indices
        (their_calls, calls), (results, their_results) = os.pipe(), os.pipe()
        self.channel = Channel(results, calls)
        inherited = (their_calls, their_results, memory_descriptor)
        path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        command = [sys.executable, "-P", "-m", "rainbowx.envs.workers.worker", str(os.getpid())]
        # The worker inherits this mask, so no signal can kill it before it has set its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process = subprocess.Popen(
                [*command, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                env={**os.environ, "PYTHONPATH": path},
            )
        finally:
            os.close(their_calls)
            os.close(their_results)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def post(self, method: str, *arguments: Any) -> None:
        self.send_bytes(dumps((method, arguments)))

    def send_bytes(self, message: bytes) -> None:
        try:
            self.channel.send(message)
        except BrokenPipeError:
            raise self._death() from None

    def result(self) -> Any:
        # The pipe alone would not show a death if something that the worker forked still held it.
        while not self.channel.ready(LIVENESS_PERIOD_SECONDS):
            if self.process.poll() is not None:
                raise self._death()
        if not (message := self.channel.receive()):
            raise self._death()
        result = loads(message)
        if isinstance(result, Exception):
            raise result
        return result

    def hang_up(self) -> None:
        # A process forked from this one may hold the pipe open, so closing it is not enough.
        with suppress(BrokenPipeError), closing(self.channel):
            self.channel.send(b"")

    def join(self) -> None:
        try:
            self.process.wait(CLOSE_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _death(self) -> RunError:
        self.join()
        code = self.process.returncode
        how = f"exited with code {code}" if code >= 0 else f"was killed ({signal.strsignal(-code)})"
        first, last = self.indices[0], self.indices[-1]
        return RunError(f"The worker process for environments {first} to {last} {how}.")


def first_finished(workers: Sequence[WorkerRunner]) -> WorkerRunner:
    """Wait for any of the workers to answer or to die. Earlier ones go first."""
    waiting = poll()
    for worker in workers:
        waiting.register(worker.channel, POLLIN)
    while True:
        ready = dict(waiting.poll(LIVENESS_PERIOD_SECONDS * 1000))
        for worker in workers:
            if worker.channel.fileno() in ready or (
                not ready and worker.process.poll() is not None
            ):
                return worker
