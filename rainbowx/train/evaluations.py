"""The evaluations of a run: which are made, how long they may be, and what the run keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rainbowx.agent.policy import Policy
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.evaluate.episodes import Protocol, held_states, mean_best_value, play_episodes
from rainbowx.evaluate.playing import MAX_HORIZON_STEPS, Scores
from rainbowx.store.metrics import Row

MAX_ENDLESS_FRACTION = 0.25
"""The most steps of endless episodes for each step of training, before evaluations are skipped."""
MIN_LOOKAHEAD_STEPS = 2_500
STEPS_PER_LOOKAHEAD_STEP = 10


@dataclass
class EvaluationState:
    """What the run remembers of its evaluations."""

    periods: int = 0
    steps_played: int = 0
    endless_steps: int = 0
    longest_episode: int = 0
    """The length of the longest that was not cut short."""
    best_mean: float | None = None
    latest: Row | None = None

    def allows(self, step: int, max_share: float | None) -> bool:
        """Whether evaluation is still a small enough part of the run for another."""
        within_share = max_share is None or self.steps_played <= max_share * step
        return within_share and self.endless_steps <= MAX_ENDLESS_FRACTION * step

    def count(self, scores: Scores) -> None:
        self.steps_played += sum(scores.lengths)
        self.endless_steps += scores.endless_steps
        whole = set(scores.lengths) - set(scores.truncated_at)
        self.longest_episode = max([self.longest_episode, *whole])


class Evaluator:
    """Scores a run's policy, without changing anything that training depends on."""

    def __init__(self, config: Config, policy: Policy, workers: int) -> None:
        self._config, self._policy = config, policy
        self._workers = workers if workers > 1 else 0

    def evaluate(
        self, step: int, state: EvaluationState, progress: Callable[[int, int], object]
    ) -> tuple[Scores, dict[str, Any]]:
        """The scores, and the values for their row of the metrics."""
        config, policy, protocol = self._config, self._policy, self._protocol
        if protocol.horizon is not None:
            lookahead = max(MIN_LOOKAHEAD_STEPS, step // STEPS_PER_LOOKAHEAD_STEP)
            horizon = replace(protocol.horizon, lookahead=min(lookahead, MAX_HORIZON_STEPS))
            # A policy that has learned to last for ever must not score less than an earlier one.
            protocol = replace(protocol, horizon=horizon.beyond(state.longest_episode))
        seed, episodes = derive(config.seed, Stream.EVALUATION, step), config.evaluation.episodes
        scores = play_episodes(
            policy, protocol, episodes, seed, workers=self._workers, progress=progress
        )
        q = mean_best_value(policy, self._held_states) if config.evaluation.states else None
        return scores, {**scores.summary(), "q": q, "protocol": protocol.describe()}

    @cached_property
    def _protocol(self) -> Protocol:
        return Protocol.of(self._config)

    @cached_property
    def _held_states(self) -> np.ndarray:
        return held_states(self._config)
