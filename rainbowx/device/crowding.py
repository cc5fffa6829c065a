"""Keeping torch's threads from spinning on cores that other programs want.

Between two parallel regions an OpenMP thread spins for milliseconds. On idle cores that is what
makes a small update fast. On shared cores it holds the core that its partner needs, and an update
takes fifty times as long. The spin's length is fixed at start-up, but GNU's runtime all but ends it
while there are more of its threads than cores. So a spare team is kept asleep for a while.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from time import perf_counter, process_time, sleep

import torch

from rainbowx import _kernels

SAMPLE_SECONDS = 0.5
YIELDING_SECONDS = 30
MOST_MISSING_CORES = 0.6


class CrowdWatch:
    """Notices when work gets less of the processor than its threads ask for."""

    def __init__(self) -> None:
        self._seconds = self._busy_seconds = 0.0
        self._team: Thread | None = None

    @property
    def yielding(self) -> bool:
        return self._team is not None and self._team.is_alive()

    @contextmanager
    def watching(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        if threads == 1 or self.yielding:
            yield
            return
        began, busy = perf_counter(), process_time()
        yield
        self._seconds += perf_counter() - began
        self._busy_seconds += process_time() - busy
        if self._seconds >= SAMPLE_SECONDS:
            if threads - self._busy_seconds / self._seconds > MOST_MISSING_CORES:
                self._team = Thread(target=_hold_a_team, daemon=True)
                self._team.start()
            self._seconds = self._busy_seconds = 0.0


def _hold_a_team() -> None:
    # A team lasts as long as the thread that gathered it.
    _kernels.gather_team((os.cpu_count() or 1) + 1)
    sleep(YIELDING_SECONDS)
