"""Prints what torch's second thread does between operations: before, while and after yielding.

Run it with GOMP_SPINCOUNT=infinite. An idle thread then either spins for ever or falls asleep, so
the answer does not depend on how fast or how busy the machine is.
"""

from itertools import count
from pathlib import Path
from threading import Event
from time import monotonic, sleep

import torch

from rainbowx.device import crowding

PATIENCE_SECONDS, GLANCE_SECONDS = 60, 0.1


def threads():
    return set(Path("/proc/self/task").iterdir())


def comes_true(condition, seconds):
    deadline = monotonic() + seconds
    while not condition():
        if monotonic() > deadline:
            return False
        sleep(0.001)
    return True


def is_asleep(thread):
    return (thread / "stat").read_text().rpartition(")")[2].split()[0] == "S"


def after_an_operation(worker, seconds):
    torch.ones(1 << 20)
    return "sleeps" if comes_true(lambda: is_asleep(worker), seconds) else "spins"


def main():
    torch.set_num_threads(2)
    others = threads()
    torch.ones(1 << 20)
    (worker,) = threads() - others
    print(after_an_operation(worker, GLANCE_SECONDS))

    # By these clocks, a second passes in which the process gets no core at all.
    crowding.perf_counter, crowding.process_time = count().__next__, lambda: 0
    gathered, released = Event(), Event()
    crowding.sleep = lambda _: (gathered.set(), released.wait())
    with crowding.CrowdWatch().watching():
        pass
    assert gathered.wait(PATIENCE_SECONDS)
    print(after_an_operation(worker, PATIENCE_SECONDS))

    released.set()
    assert comes_true(lambda: threads() <= others | {worker}, PATIENCE_SECONDS)
    print(after_an_operation(worker, GLANCE_SECONDS))


if __name__ == "__main__":
    main()
