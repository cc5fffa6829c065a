"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
from collections import deque
from statistics import fmean
from time import monotonic

from tqdm import tqdm

from rainbowx.system.digits import format_score

RECENT_EPISODES = 16
BAR_PERIOD_SECONDS, LINE_PERIOD_SECONDS = 0.25, 10
_BAR = "{percentage:3.0f}%|{bar}| {desc}"


class ProgressDisplay:
    """Shows how far a run is, its speed, its recent score and the time left."""

    def __init__(self) -> None:
        self.scores: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._bar = (
            tqdm(total=1, bar_format=_BAR, dynamic_ncols=True) if sys.stderr.isatty() else None
        )
        self._marks: deque[tuple[float, float]] = deque(maxlen=20)
        self._printed = self._evaluation_shown = -float("inf")

    def show(self, step: int, done: float, steps_per_second: float) -> None:
        """`done` is the fraction of the budget that is spent."""
        now, done = monotonic(), min(done, 1)
        self._marks.append((now, done))
        then, done_then = self._marks[0]
        parts = [f"step {step:,}", f"{steps_per_second:,.0f} steps/s"]
        if self.scores:
            parts.append(f"score {format_score(fmean(self.scores))}")
        if done > done_then:
            left = (1 - done) * (now - then) / (done - done_then)
            parts.append(f"{tqdm.format_interval(left)} left")
        if self._bar is not None:
            self._bar.n = done
            self._bar.set_description_str(", ".join(parts))
        elif now - self._printed >= LINE_PERIOD_SECONDS or done == 1:
            self._printed = now
            self.say(f"{done:4.0%}  {', '.join(parts)}")

    def show_evaluation(self, episodes: int, total: int, steps: int) -> None:
        """An evaluation that is over in a moment shows nothing."""
        now = monotonic()
        if not steps:
            self._evaluation_shown = now
        period = LINE_PERIOD_SECONDS if self._bar is None else BAR_PERIOD_SECONDS
        if now - self._evaluation_shown >= period:
            self._evaluation_shown = now
            line = f"evaluating: {episodes:,} of {total:,} episodes, {steps:,} steps"
            (self.say if self._bar is None else self._bar.set_description_str)(line)

    def say(self, line: str) -> None:
        tqdm.write(line)
        sys.stdout.flush()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
