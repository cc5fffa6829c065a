"""The parent's side of a worker process. `__main__.py` is the program that the worker runs.

Calls and their results are pickles on a pair of pipes. That takes one system call a message, and
so is faster than `multiprocessing.connection`.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from select import POLLIN, poll
from typing import Any, BinaryIO

from rainbowx.errors import RunError

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
LIVENESS_PERIOD_MILLISECONDS = 500
CLOSE_PATIENCE_SECONDS = 2.0


def write_message(pipe: BinaryIO, message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class Worker:
    """A fresh interpreter that holds a `SerialEnvs`, and takes one call of it at a time."""

    def __init__(self, indices: range, memory_descriptor: int) -> None:
        self.indices, self.rows = indices, slice(indices.start, indices.stop)
        (their_calls, calls), (results, their_results) = os.pipe(), os.pipe()
        self._calls, self._results = os.fdopen(calls, "wb"), os.fdopen(results, "rb")
        inherited = (their_calls, their_results, memory_descriptor)
        path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        command = [sys.executable, "-P", "-m", "rainbowx.envs.workers", str(os.getpid())]
        # The worker inherits this mask, so no signal can kill it before it has set its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process = subprocess.Popen(
                [*command, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                env={**os.environ, "PYTHONPATH": path},
            )
        finally:
            os.close(their_calls)
            os.close(their_results)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, *message: Any) -> None:
        try:
            write_message(self._calls, message)
        except BrokenPipeError:
            raise self._death() from None

    def receive(self) -> Any:
        _, answered = Worker.wait_for_any([self])
        if not answered:
            raise self._death()
        try:
            result = pickle.load(self._results)
        except (EOFError, pickle.UnpicklingError):
            raise self._death() from None
        if isinstance(result, Exception):
            raise result
        return result

    @staticmethod
    def wait_for_any(workers: Sequence["Worker"]) -> tuple["Worker", bool]:
        """The first of the workers to answer or to die, and whether its pipe can be read."""
        pipes = poll()
        for worker in workers:
            pipes.register(worker._results, POLLIN)
        while True:
            ready = dict(pipes.poll(LIVENESS_PERIOD_MILLISECONDS))
            for worker in workers:
                if worker._results.fileno() in ready:
                    return worker, True
                # A dead worker's pipe stays open if a process that it forked still holds it.
                if not ready and worker._process.poll() is not None:
                    return worker, False

    def close(self) -> None:
        """Ask the worker to exit. `join` waits for that."""
        # A process forked from this one may hold the pipe open, so closing it is not enough.
        with suppress(BrokenPipeError), self._results, self._calls:
            write_message(self._calls, None)

    def join(self) -> None:
        try:
            self._process.wait(CLOSE_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _death(self) -> RunError:
        self.join()
        code = self._process.returncode
        how = f"exited with code {code}" if code >= 0 else f"was killed ({signal.strsignal(-code)})"
        first, last = self.indices[0], self.indices[-1]
        return RunError(f"The worker process for environments {first} to {last} {how}.")
