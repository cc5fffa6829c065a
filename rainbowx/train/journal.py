"""The rows of a run's metrics: what goes in them, and when a `train` row is due."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import torch

from rainbowx.envs.pool import Episode
from rainbowx.nets.linear import noisy_layers
from rainbowx.store.metrics import MetricsWriter, Row
from rainbowx.train.loop import Loop

ALWAYS_LOGGED = ("loss", "grad_norm", "q", "edge_mass")


@dataclass
class Window:
    """The updates since the last `train` row."""

    step: int = 0
    updates: int = 0
    count: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)
    """Those of the last row, which stand until more metrics come back."""


class Journal:
    """Writes rows. `began` is the `time.monotonic()` at which the run's clock stood at zero."""

    def __init__(self, loop: Loop, writer: MetricsWriter, began: float, window: Window) -> None:
        self._loop, self.writer, self._began, self.window = loop, writer, began, window
        self.restart_stopwatch()

    @property
    def seconds(self) -> float:
        return monotonic() - self._began

    def restart_stopwatch(self) -> None:
        self._stopwatch = (monotonic(), self._loop.progress.step)
        self._speed = 0.0

    def leave_out(self, seconds: float) -> None:
        """Keep time that was not spent on training out of the speed."""
        self._stopwatch = (self._stopwatch[0] + seconds, self._stopwatch[1])

    def write(self, kind: str, values: dict[str, Any]) -> Row:
        step, seconds = self._loop.progress.step, round(self.seconds, 3)
        row = {"kind": kind, "step": step, "seconds": seconds, **values}
        self.writer.write(row)
        return row

    def episode(self, episode: Episode) -> Row:
        return self.write(
            "episode", {"return": episode.score, "length": episode.steps, "env": episode.env}
        )

    def gather(self, metrics: dict[str, float]) -> None:
        window = self.window
        window.count += 1
        for name, value in metrics.items():
            window.sums[name] = window.sums.get(name, 0.0) + value

    def train_row_is_due(self) -> bool:
        loop, log = self._loop, self._loop.config.log
        if log.unit == "updates":
            return loop.learner.updates - self.window.updates >= log.period
        return loop.progress.step + loop.envs.count - self.window.step > log.period

    def train(self, closing: bool = False) -> Row:
        """A `closing` row leaves the window open, so an extended run has the rows of a long one."""
        loop, window = self._loop, self.window
        count = max(window.count, 1)
        means = {name: total / count for name, total in window.sums.items()} or window.means
        now, step = monotonic(), loop.progress.step
        if step > self._stopwatch[1]:
            self._speed = (step - self._stopwatch[1]) / (now - self._stopwatch[0])
            self._stopwatch = (now, step)
        if not closing:
            self.window = Window(step, loop.learner.updates, means=means)
        values = {
            "updates": loop.learner.updates,
            **dict.fromkeys(ALWAYS_LOGGED),
            **means,
            "steps_per_second": round(self._speed, 1),
            "epsilon": loop.epsilon,
            "beta": loop.scheduled(loop.config.replay.beta),
            "learning_rate": loop.scheduled(loop.config.optimizer.learning_rate),
            "sigma": self._mean_sigma(),
        }
        return self.write("train", values)

    @torch.no_grad()
    def _mean_sigma(self) -> float | None:
        layers = noisy_layers(self._loop.policy.network.head.layers)
        sigmas = [layer.weight_sigma for layer in layers]
        if not sigmas:
            return None
        total = torch.stack([sigma.abs().sum() for sigma in sigmas]).sum()
        return float(total) / sum(sigma.numel() for sigma in sigmas)
