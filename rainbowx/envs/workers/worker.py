"""The program of a worker process: it carries out its parent's calls on one shard."""

import mmap
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from functools import partial
from pickle import dumps, loads
from typing import Any

from rainbowx.envs.workers.board import Board
from rainbowx.envs.workers.channel import Channel
from rainbowx.envs.workers.runners import STOP_SIGNALS, describe_failure
from rainbowx.envs.workers.shard import Shard

PARENT_CHECK_SECONDS = 1.0


def main(parent: int, calls_descriptor: int, results_descriptor: int, memory: int) -> None:
    # The parent may still want a checkpoint after a signal to the whole process group. Unlike
    # SIG_IGN, a handler is not passed on to the programs that an environment starts.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if hasattr(os, "SCHED_BATCH"):
        # Otherwise the first worker to wake takes the parent's core before the rest are woken.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    for descriptor in (calls_descriptor, results_descriptor, memory):
        os.set_inheritable(descriptor, False)
    channel = Channel(calls_descriptor, results_descriptor)
    with (
        suppress(BrokenPipeError),
        closing(channel),
        closing(_Server(memory, channel.receive())) as server,
    ):
        while message := channel.receive():
            channel.send(dumps(server.answer(*loads(message))))


class _Server:
    """Makes the shard at the first call, so that a failure to do so is that call's answer."""

    def __init__(self, memory: int, plan: bytes) -> None:
        self._memory, self._plan = memory, plan
        self._shard: Shard | None = None

    def answer(self, method: str, arguments: tuple) -> Any:
        try:
            if self._shard is None:
                recipe, rules, count, indices = loads(self._plan)
                board = Board(recipe.spec, count, partial(mmap.mmap, self._memory))
                self._shard = Shard(recipe, rules, board, indices)
            return getattr(self._shard, method)(*arguments)
        except Exception as error:
            trace, failure = traceback.format_exc(), describe_failure(error)
            failure.add_note(f"In the worker:\n{trace}")
            return failure

    def close(self) -> None:
        if self._shard is not None:
            self._shard.close()


def _exit_with(parent: int) -> None:
    """End the process once the parent is gone, even if an environment is stuck in a step."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
