"""Environments with the habits that can make a score or a resumed run misleading."""

import itertools
import random
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Steady(gymnasium.Env):
    """Pays 1 a step. Each episode has one of the `lengths`, where 0 is endless."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, lengths=(3,), render_mode=None):
        self.lengths, self.render_mode = lengths, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.choice(self.lengths))
        return self.observe(), {}

    def step(self, action):
        self.left -= 1
        return self.observe(), self.pay(action), self.left == 0, False, {}

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self, action):
        return 1.0

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Cases(Steady):
    """Pays its case's number, which it does not show. It has no case after the tenth."""

    shared = itertools.count()

    def __init__(self, by="counter", **options):
        super().__init__([1], **options)
        self.by, self.case = by, -(by != "ending")
        if by == "generator":
            self.numbers = (number for number in range(10))
        if by == "closure":
            self.take = iter(range(10)).__next__

    def reset(self, **options):
        if self.by == "counter":
            self.case = range(10)[self.case + 1]
        elif self.by == "class":
            self.case = next(Cases.shared) % 10
        elif self.by == "generator":
            self.case = next(self.numbers)
        elif self.by == "closure":
            take = self.take()
            self.pay = lambda action: take
        return super().reset(**options)

    def pay(self, action):
        case = self.case
        self.case += self.by == "ending"
        return case


class Gambler(Steady):
    """Draws on the global generators when it is made, reset and stepped, and may seed them."""

    def __init__(self, seeds=False, **options):
        super().__init__([7], **options)
        self.seeds, self.offset = seeds, np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        if self.seeds:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.offset + np.random.normal() + random.gauss()], np.float32)

    def pay(self, action):
        return action * random.random()

    def render(self):
        return np.random.randint(256, size=(8, 8, 3), dtype=np.uint8)


class TorchGambler(Steady):
    def observe(self):
        import torch  # A worker would take seconds to import it for the other environments.

        return torch.rand(1).numpy()


class Curriculum(Steady):
    """Goes up a level in each episode. Only with `shown` does that affect the episode."""

    def __init__(self, shown):
        super().__init__([5])
        self.shown, self.teacher = shown, SimpleNamespace(level=0)

    def reset(self, **options):
        self.teacher.level += 1
        return super().reset(**options)

    def pay(self, action):
        return float(action * self.teacher.level if self.shown else self.teacher.level > 20)


def normalised():
    return gymnasium.wrappers.NormalizeReward(gymnasium.make("CartPole-v1"))


def recorded():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))


def jitter():
    """An augmentation that draws on the global generators."""
    return lambda obs, generator: obs + np.random.normal() + random.gauss()
