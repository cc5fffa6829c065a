"""One attempt at one run, in a ``rainbowx train`` process. Threads and Dask workers call it."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from time import monotonic, sleep
from urllib.parse import quote

from rainbowx.config.run import AtariEnv
from rainbowx.errors import InputError, RunError
from rainbowx.store.files import write_atomically, writing
from rainbowx.store.folder import InUseError
from rainbowx.sweep.capacity import usable_gpus
from rainbowx.sweep.plan import Job
from rainbowx.system.machine import cpu_budget

LOG_FILE = "train.log"
POLL_SECONDS = 0.1
LOCK_WAIT_SECONDS = 120
"""The trainer of a sweep or a worker that was killed may still be saving."""
STOP_PATIENCE_SECONDS = 30
"""After this long, a trainer that has not stopped gets a second signal, which ends a hang."""
TAIL_BYTES = 4096
BAD_INPUT = 2


@dataclass(frozen=True)
class Failure:
    """Why a run did not finish. Bad input would fail in the same way again."""

    reason: str
    bad_input: bool = False


def attempt(job: Job, cwd: Path, at_once: int, stopping: Callable[[], bool]) -> Failure | None:
    """Start or continue a run, and wait for it. Once `stopping()` is true, it saves and ends.

    Args:
        job: The run.
        cwd: Where the config's relative paths and modules are found.
        at_once: The runs that share this machine.
        stopping: Says whether the sweep is being stopped.
    """
    folder = job.folder
    try:
        wait_for_locks([job], stopping)
        if stopping():
            return Failure("It was stopped.")
        with _placed(job, at_once) as options:
            with folder.locked():
                job.check()
                if folder.is_finished(job.config):
                    return None
                folder.write_config(job.config)
                if job.label:
                    write_atomically(folder.label, f"{job.label}\n".encode())
            code, last_message = _train(job, options, cwd, stopping)
        if folder.is_finished(job.config):
            return None
    except (InputError, RunError, OSError) as error:
        bad_input = isinstance(error, InputError) and not isinstance(error, InUseError)
        return Failure(str(error), bad_input)
    bad_input = code == BAD_INPUT and not folder.is_in_use()
    if bad_input and not folder.checkpoints.exists():
        # The run never began, so its config must not block a corrected one.
        folder.config.unlink(missing_ok=True)
    ending = f"It was killed by signal {-code}." if code < 0 else last_message
    return Failure(ending or f"It exited with {code}.", bad_input)


def wait_for_locks(jobs: Iterable[Job], stopping: Callable[[], bool] = lambda: False) -> None:
    """Wait, for a limited time, until no trainer holds the folder of any of the jobs."""
    deadline = monotonic() + LOCK_WAIT_SECONDS
    for job in jobs:
        while job.folder.is_in_use() and monotonic() < deadline and not stopping():
            sleep(POLL_SECONDS)


def read_tail(path: Path, start: int = 0) -> str:
    """The end of a text file, from no earlier than the byte `start`."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""


@contextmanager
def _placed(job: Job, at_once: int) -> Iterator[list[str]]:
    """The options that put a run on the least busy GPU, with workers on its part of the cores."""
    config = job.config
    workers = config.env.workers
    if workers is None and isinstance(config.env, AtariEnv) and config.env.count > 1:
        workers = max(0, cpu_budget() // at_once - (config.threads or 1))
    if gpus := usable_gpus(config):
        with _least_busy(gpus) as gpu:
            yield ["--device", f"cuda:{gpu}", "--set", f"env.workers={workers}"]
    else:
        yield []


@contextmanager
def _least_busy(gpus: range) -> Iterator[int]:
    """Each run locks a numbered file for its GPU, so all of a machine's workers see each other."""
    folder = Path(gettempdir(), f"rainbowx-gpus-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    visible = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    for turn in count():
        for gpu in gpus:
            with (folder / f"{quote(visible.get(gpu, str(gpu)), '')}-{turn}").open("ab") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield gpu
                return


def _train(
    job: Job, options: list[str], cwd: Path, stopping: Callable[[], bool]
) -> tuple[int, str]:
    """The trainer's exit code, and its last message."""
    path = job.folder.path / LOG_FILE
    # The config is the one that the user gave the sweep, so the code that it names is trusted.
    train = ["train", "--resume", str(job.folder.path), "--trust-code", *options]
    with writing(path):
        log = path.open("ab")
    with log, _tethered_group() as group:
        start = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rainbowx", *train],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=_environment(job.config.threads or 1),
            process_group=group,
        )
        while process.poll() is None and not stopping():
            sleep(POLL_SECONDS)
        while (code := process.poll()) is None:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_PATIENCE_SECONDS)
    text = f"\n{read_tail(path, start).strip()}"
    return code, text.rpartition("\nerror: " if "\nerror: " in text else "\n")[2]


@contextmanager
def _tethered_group() -> Iterator[int]:
    """A process group that is sent SIGTERM when this process leaves the block, or dies in it."""
    command = ["/bin/sh", "-c", "read -r line; kill -s TERM 0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


def _environment(threads: int) -> dict[str, str]:
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    variables = {**os.environ, **dict.fromkeys(pools, str(threads))}
    # Dask sets it for its workers, and it makes each large tensor a system call.
    variables.pop("MALLOC_TRIM_THRESHOLD_", None)
    return variables
