"""A replay with nothing clever in it: whole stacks in a list, and every answer worked out anew."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Step:
    env: int
    obs: np.ndarray
    action: int
    reward: float
    next_obs: np.ndarray
    terminated: bool
    truncated: bool


class NaiveReplay:
    def __init__(self, capacity, n_step, gamma, alpha):
        self.capacity, self.n_step, self.gamma, self.alpha = capacity, n_step, gamma, alpha
        self.steps = []
        self.priority = {}
        self.max_priority = 1.0

    @property
    def keys(self):
        return range(max(0, len(self.steps) - self.capacity), len(self.steps))

    def add(self, step):
        earlier = [other for other in self.steps if other.env == step.env]
        if earlier and earlier[-1].next_obs.tobytes() != step.obs.tobytes():
            earlier[-1].truncated = True
        self.steps.append(step)
        self.priority = {
            key: self.priority.get(key, self.max_priority) for key in self.keys if self.span(key)
        }

    def span(self, key):
        """The steps that the return from `key` covers, or None while some are still to come."""
        span = []
        for step in self.steps[key:]:
            if step.env == self.steps[key].env:
                span.append(step)
                if step.terminated or step.truncated or len(span) == self.n_step:
                    return span
        return None

    def update_priorities(self, keys, errors):
        for key, error in zip(keys, errors, strict=True):
            if key in self.priority:
                self.priority[key] = max(error, 1e-8) ** self.alpha
                self.max_priority = max(self.max_priority, self.priority[key])

    def sample_of(self, key):
        """The fields of a batch for one key, but for the weight."""
        span = self.span(key)
        rewards = [np.float32(step.reward) for step in span]
        return {
            "obs": span[0].obs,
            "action": span[0].action,
            "reward": sum(self.gamma**k * float(reward) for k, reward in enumerate(rewards)),
            "discount": 0.0 if span[-1].terminated else self.gamma ** len(span),
            "next_obs": span[-1].next_obs,
            "rewards": rewards + [0] * (self.n_step - len(span)),
            "horizon": len(span),
            "successor": span[0].next_obs,
        }

    def weights(self, keys, beta):
        total, count = sum(self.priority.values()), len(self.priority)
        weights = np.array([(count * self.priority[key] / total) ** -beta for key in keys])
        return weights / weights.max()
