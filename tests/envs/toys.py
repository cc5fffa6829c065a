"""Small Gymnasium environments, which workers can import."""

import itertools
import os
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ORPHAN_SECONDS = 3


class Counter(gymnasium.Env):
    """Observes (step, last action), pays `rewards` in turn, and ends when they run out."""

    def __init__(self, rewards=(7, 4, -3), action_space=None, trouble=None):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = action_space or Discrete(2)
        self.rewards, self.trouble = rewards, trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1 if self.trouble == "shape" else 2), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.trouble == "raise":
            raise KeyError("the lever broke")
        if self.trouble == "exit":
            os._exit(7)
        if self.trouble == "fork and exit":
            if os.fork() == 0:
                time.sleep(ORPHAN_SECONDS)
            os._exit(7)
        if self.trouble == "print":
            print("chatter")
        if self.trouble == "stall":
            print("stalled", flush=True)
            time.sleep(600)
        self.steps += 1
        ended = self.steps == len(self.rewards)
        return np.array([self.steps, action]), self.rewards[self.steps - 1], ended, False, {}


class Sampler(gymnasium.Env):
    """Observes one fixed sample of a space for ever."""

    def __init__(self, space, action_space=None):
        self.observation_space, self.action_space = space, action_space or Discrete(2)

    def reset(self, *, seed=None, options=None):
        return sample_of(self.observation_space), {}

    def step(self, action):
        return sample_of(self.observation_space), 0, False, False, {}


def sample_of(space):
    space.seed(0)
    return space.sample()


class Unrepeatable(Counter):
    """Observes something that no seed brings back."""

    ticks = itertools.count(1)

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + next(self.ticks) * (self.steps == 1), *rest


def not_an_environment():
    return 3


gymnasium.register("Toys/Counter-v0", entry_point=Counter, max_episode_steps=2)
