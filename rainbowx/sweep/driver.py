"""Running a sweep's jobs to the end, with retries, and stopping them on a signal."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from time import sleep

from rainbowx.store.files import writing
from rainbowx.sweep.attempt import POLL_SECONDS, Failure
from rainbowx.sweep.plan import Job
from rainbowx.sweep.pools import Pending, Pool
from rainbowx.sweep.status import Status
from rainbowx.train.signals import Interrupted, catching_signals


def drive(
    jobs: Sequence[Job], pool: Pool, retries: int, drop_replay: bool
) -> list[tuple[Job, Failure]]:
    """Run the jobs, close the pool, and return those that failed.

    On SIGINT, SIGTERM or SIGHUP it lets the runs save, then raises a KeyboardInterrupt.
    """
    signals: list[int] = []
    failures, finished = [], 0
    attempts: Counter[str] = Counter()
    with catching_signals(signals.append), closing(pool), closing(Status(jobs)) as status:
        pending = {job.name: (job, pool.submit(job)) for job in jobs}
        while pending and not signals:
            for job, future in [entry for entry in pending.values() if entry[1].done()]:
                del pending[job.name]
                attempts[job.name] += 1
                if (failure := _outcome(future)) is None:
                    finished += 1
                    if drop_replay:
                        drop_checkpoints(job)
                    status.say(f"{job.name} finished ({finished} of {len(jobs)}).")
                elif failure.bad_input or attempts[job.name] > retries:
                    failures.append((job, failure))
                    status.say(f"{job.name} failed: {failure.reason}")
                else:
                    status.say(f"{job.name} will be tried again: {failure.reason}")
                    pending[job.name] = (job, pool.submit(job))
            status.show([job for job, _ in pending.values()])
            sleep(POLL_SECONDS)
        if pending:
            status.say("Waiting for the runs to save.")
            raise Interrupted(signals[0], "Stopped. The same command continues the sweep.")
    return failures


def drop_checkpoints(job: Job) -> None:
    """Free the disk that a finished run's replay takes. Its models and metrics stay."""
    folder = job.folder
    if folder.checkpoints.exists() and not folder.is_in_use():
        with folder.locked(), writing(folder.checkpoints):
            # Someone may have extended the run, and then needs them.
            if folder.is_finished(folder.read_config()):
                shutil.rmtree(folder.checkpoints)


def _outcome(future: Pending) -> Failure | None:
    try:
        return future.result()
    except Exception as error:  # Dask raises any error of the task or of its workers.
        return Failure(f"{type(error).__name__}: {error}")
