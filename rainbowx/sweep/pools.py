"""Where attempts run: in this machine's threads, or on a Dask cluster.

A pool holds `at_once` runs. Closing it starts no more, and waits until the others have saved.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Protocol
from uuid import uuid4

from rainbowx.errors import InputError, RunError
from rainbowx.sweep.attempt import Failure, attempt, wait_for_locks
from rainbowx.sweep.plan import Job

CONNECT_SECONDS = 10


class Pending(Protocol):
    """What the futures of threads and of Dask have in common."""

    def done(self) -> bool: ...

    def result(self) -> Failure | None: ...


class LocalPool:
    """Each of its threads takes one run."""

    def __init__(self, at_once: int) -> None:
        self.at_once = at_once
        self._threads, self._stopping = ThreadPoolExecutor(at_once), Event()

    def submit(self, job: Job) -> Pending:
        return self._threads.submit(attempt, job, Path.cwd(), self.at_once, self._stopping.is_set)

    def close(self) -> None:
        self._stopping.set()
        self._threads.shutdown(cancel_futures=True)


class DaskPool:
    """Each thread of a worker takes one run. Dask gives a lost worker's runs to another."""

    def __init__(self, address: str) -> None:
        from distributed import Client

        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at '{address}': {error}") from None
        self.at_once = sum(self._client.nthreads().values())
        self._jobs: list[Job] = []

    def submit(self, job: Job) -> Pending:
        if self._client.status != "running":
            raise RunError("The scheduler is gone. The same command continues the sweep.")
        self._jobs.append(job)
        key = f"{job.name}-{uuid4().hex}"
        return self._client.submit(
            _attempt_on_worker, job, Path.cwd(), key, key=key, priority=-len(self._jobs)
        )

    def close(self) -> None:
        # Dask cancels the tasks of a client that has gone, whether it left or was killed.
        with suppress(OSError):
            self._client.close()
        wait_for_locks(self._jobs)


Pool = LocalPool | DaskPool


def _attempt_on_worker(job: Job, cwd: Path, key: str) -> Failure | None:
    from distributed import Status, get_worker

    worker = get_worker()
    for path in (job.folder.path.parent, cwd):
        if not path.is_dir():
            return Failure(f"The worker at {worker.address} cannot see {path}: it must be shared.")

    def stopping() -> bool:
        task = worker.state.tasks.get(key)
        leaving = worker.status in (Status.closing, Status.closed)
        return leaving or task is None or task.state == "cancelled"

    return attempt(job, cwd, worker.state.nthreads, stopping)
