"""Playing one episode in each environment of a pool, and deciding where to cut an endless one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import numpy as np

from rainbowx.envs.pool import EnvPool

MAX_HORIZON_STEPS = 100_000


@dataclass(frozen=True)
class Scores:
    """The raw return and the length in steps of each episode."""

    returns: list[float]
    lengths: list[int]
    truncated_at: list[int] = field(default_factory=list)
    """The lengths of the episodes that a limit cut short."""
    endless_steps: int = 0
    """The steps that went to episodes that seemed endless."""

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(*(value + getattr(other, name) for name, value in vars(self).items()))

    def summary(self) -> dict[str, Any]:
        return {
            "mean": fmean(self.returns),
            "std": stdev(self.returns) if len(self.returns) > 1 else 0.0,
            "min": min(self.returns),
            "max": max(self.returns),
            "returns": self.returns,
            "lengths": self.lengths,
            "truncated_at": self.truncated_at,
        }


@dataclass(frozen=True)
class Horizon:
    """Where to cut the episodes of an environment that declares no time limit.

    When episodes reach `steps`, one plays on alone, up to `lookahead`. If it ends, they are merely
    long, and the horizon moves beyond it. Otherwise all are scored as they stood at `steps`.
    """

    steps: int
    lookahead: int = MAX_HORIZON_STEPS

    def beyond(self, length: int) -> "Horizon":
        """The horizon once an episode of this length has ended by itself."""
        return Horizon(min(max(self.steps, 2 * length), MAX_HORIZON_STEPS), self.lookahead)


class Episodes:
    """The current episode of each environment of a pool.

    Args:
        pool: The environments, each at the start of an episode.
        choose: Gives the actions for a batch of observations.
        watch: Called with these episodes before every step.
    """

    def __init__(
        self,
        pool: EnvPool,
        choose: Callable[[np.ndarray], np.ndarray],
        watch: Callable[["Episodes"], object],
    ) -> None:
        self.pool, self._choose, self._watch = pool, choose, watch
        self.returns, self.lengths = np.zeros(pool.count), np.zeros(pool.count, int)
        self.unfinished, self._truncated = np.ones(pool.count, bool), np.ones(pool.count, bool)
        self._endless_steps = 0

    def play_until(self, length: int | None, only: int | None = None) -> None:
        """Step the unfinished episodes, or `only` one, until they end or have this length."""
        pool, actions = self.pool, np.zeros(self.pool.count, np.int64)
        playing = self.unfinished if only is None else np.arange(pool.count) == only
        while playing.any() and self.lengths[playing.argmax()] != length:
            self._watch(self)
            actions[playing] = self._choose(pool.obs[playing])
            pool.send(actions, playing)
            step = pool.receive()
            self.returns += step.reward
            self.lengths += playing
            for env, score, _ in step.games:
                self.returns[env], self._truncated[env] = score, not step.terminated[env]
                playing[env] = self.unfinished[env] = False

    def play_to(self, horizon: Horizon) -> Horizon:
        """Play until the episodes end or seem endless. Returns the horizon for later ones."""
        self.play_until(horizon.steps)
        while self.unfinished.any() and horizon.lookahead > horizon.steps:
            env = int(self.unfinished.argmax())
            at_horizon = self.returns[env], self.lengths[env]
            self.play_until(horizon.lookahead, only=env)
            if self.unfinished[env]:
                self.returns[env], self.lengths[env] = at_horizon
                self._endless_steps = horizon.lookahead - horizon.steps
                horizon = Horizon(horizon.steps, lookahead=0)
            else:
                horizon = horizon.beyond(int(self.lengths[env]))
                self.play_until(horizon.steps)
        self._endless_steps += int(self.lengths[self.unfinished].sum())
        return horizon

    def scores(self) -> Scores:
        cut = self.lengths[self._truncated].tolist()
        return Scores(self.returns.tolist(), self.lengths.tolist(), cut, self._endless_steps)
