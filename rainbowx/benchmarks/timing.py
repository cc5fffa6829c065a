"""How every benchmark takes its times and lays out its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter


@dataclass(frozen=True)
class Measurement:
    """One figure: the work, the case it was measured on, and the result."""

    work: str
    case: str
    value: float
    unit: str


def seconds_per_call(call: Callable[[], object], seconds: float = 0.5, rounds: int = 5) -> float:
    """The time of one call: the median of `rounds` rounds that last about `seconds` in all."""
    return side_by_side({"": call}, seconds, rounds)[""]


def side_by_side(
    calls: Mapping[str, Callable[[], object]], seconds: float = 0.5, rounds: int = 5
) -> dict[str, float]:
    """Median seconds a call for each contender, which take turns so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            count, start = 0, perf_counter()
            while (elapsed := perf_counter() - start) < seconds / rounds or not count:
                call()
                count += 1
            times[name].append(elapsed / count)
    return {name: median(values) for name, values in times.items()}


def format_measurements(measurements: Sequence[Measurement]) -> str:
    """One aligned line a figure."""
    work = max(len(row.work) for row in measurements)
    case = max(len(row.case) for row in measurements)
    return "\n".join(
        f"{row.work:<{work}}  {row.case:<{case}}  {row.value:>12,.2f} {row.unit}"
        for row in measurements
    )
