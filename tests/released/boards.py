"""Environments whose observations release 0.1.0 read by other rules than today's."""

import gymnasium
import numpy as np

SPACES = {
    "booleans": lambda: gymnasium.spaces.Box(0, 1, (6, 6, 2), bool),
    "small-integers": lambda: gymnasium.spaces.Box(0, 3, (16, 16), np.int64),
}


class Board(gymnasium.Env):
    """Shows random boards, and pays its action, which starts at -1."""

    def __init__(self, cells):
        self.observation_space = SPACES[cells]()
        self.action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(action), self.steps == 7, False, {}
