"""A sweep's progress, read from its runs' metrics, so that it works wherever they run."""

import re
import sys
from collections.abc import Collection, Sequence
from time import monotonic

from tqdm import tqdm

from rainbowx.sweep.attempt import read_tail
from rainbowx.sweep.plan import Job

BAR_PERIOD_SECONDS, LINE_PERIOD_SECONDS = 2, 30
MAX_RUNS_NAMED = 4


class Status:
    """A bar on a terminal, and a line now and then anywhere else."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._began = self._shown = monotonic()
        self._at_first = {job.name: _fraction_done(job) for job in jobs}
        self._bar = tqdm(
            total=1, bar_format="{desc}", dynamic_ncols=True, disable=None, leave=False
        )

    def show(self, unfinished: Collection[Job]) -> None:
        now = monotonic()
        if now - self._shown < (LINE_PERIOD_SECONDS if self._bar.disable else BAR_PERIOD_SECONDS):
            return
        self._shown, total = now, len(self._at_first)
        fractions = {job.name: _fraction_done(job) for job in unfinished}
        left = len(fractions) - sum(fractions.values())
        parts = [f"{1 - left / total:.0%}", f"{total - len(fractions)} of {total} runs ended"]
        if (gained := total - left - sum(self._at_first.values())) > 1e-9:
            parts.append(f"{tqdm.format_interval(left / gained * (now - self._began))} left")
        moving = [f"{n} {done:.0%}" for n, done in fractions.items() if done > self._at_first[n]]
        parts += moving[:MAX_RUNS_NAMED] + ["..."] * (len(moving) > MAX_RUNS_NAMED)
        (self.say if self._bar.disable else self._bar.set_description_str)(", ".join(parts))

    def say(self, line: str) -> None:
        tqdm.write(line)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()


def _fraction_done(job: Job) -> float:
    tail = read_tail(job.folder.metrics)
    step, updates = (
        max(map(int, re.findall(rf'"{key}": (\d+)', tail)), default=0)
        for key in ("step", "updates")
    )
    return min(1, job.config.spent(step, updates))
