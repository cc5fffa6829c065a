"""How every benchmark takes its times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np


@dataclass(frozen=True)
class Measurement:
    """The work that was measured, the case that it was measured on, and the result."""

    work: str
    case: str
    value: float
    unit: str


def seconds_of(call: Callable[..., object], *arguments: object) -> float:
    """The time of a single call."""
    start = perf_counter()
    call(*arguments)
    return perf_counter() - start


def mean_seconds(call: Callable[[], object], seconds: float) -> float:
    """The mean time of a call that is repeated for about `seconds`."""
    count, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < seconds or not count:
        call()
        count += 1
    return elapsed / count


def take_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each timer's median over `rounds`. They take turns, so that drift affects all alike."""
    times = [[timer() for timer in timers.values()] for _ in range(rounds)]
    return dict(zip(timers, np.median(times, axis=0).tolist(), strict=True))


def seconds_per_call(call: Callable[[], object], seconds: float = 0.5) -> float:
    """The time of one call: the median of several rounds that last about `seconds` in all."""
    return side_by_side({"": call}, seconds)[""]


def side_by_side(
    calls: Mapping[str, Callable[[], object]], seconds: float = 0.5, rounds: int = 5
) -> dict[str, float]:
    """`seconds_per_call` for each of `calls`, after one untimed call of each."""
    for call in calls.values():
        call()
    timers = {name: partial(mean_seconds, call, seconds / rounds) for name, call in calls.items()}
    return take_turns(timers, rounds)
