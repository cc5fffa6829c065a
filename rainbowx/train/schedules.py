"""The values of a run's schedules, which never step back when its budget grows."""

from collections.abc import Callable, Mapping
from typing import Any

from rainbowx.config.fields import Schedule, Unit
from rainbowx.config.schema import Config


class Schedules:
    """A schedule that spans the budget waits at the furthest point that it has reached.

    Attributes:
        held: The spans that such schedules had covered under earlier budgets, by dotted key.
        old_budget: The budget before this launch, if a schedule followed it and it has changed.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.held: dict[str, float] = {}
        self.old_budget: dict[str, int | None] | None = None
        self._floors: dict[Schedule, float] = {}

    def value(self, schedule: Schedule, clock: int, warmup_steps: int) -> float:
        spans = _spans(schedule, clock, warmup_steps, getattr(self._config, schedule.unit))
        return schedule.at(max(spans, self._floors.get(schedule, 0)) if self._floors else spans)

    def resume(
        self, details: Mapping[str, Any], clock: Callable[[Unit], int], warmup_steps: int
    ) -> None:
        """Carry on from a checkpoint with these details."""
        config = self._config
        before = {unit: details["config"][unit] for unit in ("steps", "updates")}
        self.held = dict(details.get("schedules", {}))
        for key, schedule in config.budget_schedules().items():
            now, budget = clock(schedule.unit), before[schedule.unit]
            spans = _spans(schedule, now, warmup_steps, budget)
            if spans and budget != getattr(config, schedule.unit):
                self.held[key], self.old_budget = max(spans, self.held.get(key, 0)), before
            if key in self.held:
                self._floors[schedule] = self.held[key]


def _spans(schedule: Schedule, clock: int, warmup_steps: int, budget: int | None) -> float:
    start = warmup_steps if schedule.unit == "steps" and schedule.after_warmup else 0
    return max(clock - start, 0) / (schedule.span or max((budget or 0) - start, 1))
