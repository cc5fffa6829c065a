"""The program of a worker process: it runs its parent's calls on a `SerialEnvs`."""

import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from typing import BinaryIO

from rainbowx.envs.workers.buffers import StepBuffers
from rainbowx.envs.workers.process import STOP_SIGNALS, write_message
from rainbowx.envs.workers.serial import SerialEnvs, describe_failure
from rainbowx.errors import InputError, RunError
from rainbowx.system.packing import unpack

PARENT_CHECK_SECONDS = 1.0


def main(parent: int, calls_descriptor: int, results_descriptor: int, memory: int) -> None:
    # The parent may still want a checkpoint after a signal to the whole process group. Unlike
    # SIG_IGN, a handler is not passed on to the programs that an environment starts.
    for number in {*STOP_SIGNALS, signal.SIGHUP}:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if hasattr(os, "SCHED_BATCH"):
        # Otherwise the first worker to wake takes the parent's core before the rest are woken.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    for descriptor in (calls_descriptor, results_descriptor, memory):
        os.set_inheritable(descriptor, False)
    try:
        with (
            suppress(BrokenPipeError, EOFError),  # Either means that the parent has gone.
            os.fdopen(calls_descriptor, "rb") as calls,
            os.fdopen(results_descriptor, "wb") as results,
        ):
            _serve(calls, results, memory)
    except RunError as error:  # Closing failed, and the parent no longer listens.
        sys.exit(f"warning: {error}")


def _serve(calls: BinaryIO, results: BinaryIO, memory: int) -> None:
    """The first message says what to make, those after it are calls, and None is the last."""
    pickled_factory, layout, indices, autoreset = pickle.load(calls)
    with ExitStack() as cleanup:
        try:
            buffers = StepBuffers(**unpack(layout, mmap.mmap(memory, 0)))
            envs = SerialEnvs(pickle.loads(pickled_factory), buffers, indices, autoreset)
            cleanup.callback(envs.close)
            while call := pickle.load(calls):
                envs.send(*call)
                write_message(results, envs.receive())
        except Exception as error:
            failure = error if isinstance(error, InputError | RunError) else describe_failure(error)
            failure.add_note(f"In the worker:\n{traceback.format_exc()}")
            write_message(results, failure)
            while pickle.load(calls):  # Exiting now would be reported instead of the failure.
                pass


def _exit_with(parent: int) -> None:
    """End the process once the parent is gone, even if an environment is stuck in a step."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
