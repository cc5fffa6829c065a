"""SIGINT, SIGTERM and SIGHUP as a request to stop at the next safe point."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

PATIENCE_SECONDS = 3.0
"""Launchers often pass one signal on twice, so a second acts only this long after the first."""
RETRY_SECONDS = 0.2


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the work. Commands exit with 128 plus its number."""

    def __init__(self, number: int, message: str = "") -> None:
        super().__init__(message)
        self.number = number


@contextmanager
def catching_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Calls `handle` with each signal's number. Only the main thread is sent signals."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # That is how nohup works.
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers.clear()
    before = {n: signal.signal(n, lambda number, _: handle(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class StopSignals:
    """The first signal is noted in `first`. A second raises `Interrupted`, to end a hang."""

    def __init__(self) -> None:
        self.first: int | None = None
        self._first_at, self._shields = 0.0, 0
        self._retry: threading.Timer | None = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        self.first = None
        with catching_signals(self._handle):
            try:
                yield
            finally:
                with self.shielded():
                    self._cancel_retry()

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """A second signal waits for the end of this block."""
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1

    def _handle(self, number: int) -> None:
        if self.first is None:
            self.first, self._first_at = number, monotonic()
            # The signal may have interrupted a write to sys.stderr, or the terminal may be gone.
            with suppress(OSError):
                os.write(2, b"\nStopping after this step. If it hangs, send the signal again.\n")
        elif number != signal.SIGHUP:
            self._cancel_retry()
            if not self._shields and monotonic() >= self._first_at + PATIENCE_SECONDS:
                raise Interrupted(number)
            arguments = (threading.get_ident(), number)
            self._retry = threading.Timer(RETRY_SECONDS, signal.pthread_kill, arguments)
            self._retry.start()

    def _cancel_retry(self) -> None:
        # A timer that fires meanwhile leaves another in its place.
        while (retry := self._retry) is not None:
            self._retry = None
            retry.cancel()
            with suppress(RuntimeError):  # A signal may arrive before the timer has started.
                retry.join()
