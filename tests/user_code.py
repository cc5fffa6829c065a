"""What a user might plug in by import path."""

import gymnasium
import numpy as np
import torch
from torch import nn

from rainbowx.learning.returns import Scalar, Target, pick


class Corridor(gymnasium.Env):
    """Walk right to be paid. With `pixels`, the position is drawn in a colour image."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=5, pixels=None, reward=1.0, poison_after=None, unseeded=False):
        self.length, self.pixels, self.reward = length, pixels, reward
        self.poison_after, self.unseeded, self.lifetime = poison_after, unseeded, 0
        self.observation_space = (
            gymnasium.spaces.Box(0, 255, (*pixels, 3), np.uint8)
            if pixels
            else gymnasium.spaces.Box(0, 2, (1,), np.float32)
        )

    def observe(self):
        if self.pixels:
            image = np.zeros((*self.pixels, 3), np.uint8)
            image[:, self.position] = 255
            return image
        jitter = np.random.default_rng().random() / 100 if self.unseeded else 0
        return np.array([self.position / self.length + jitter], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        self.steps, self.lifetime = self.steps + 1, self.lifetime + 1
        arrived = self.position == self.length
        poisoned = self.poison_after is not None and self.lifetime > self.poison_after
        reward = 1e38 if poisoned else self.reward * arrived
        return self.observe(), reward, arrived, self.steps == 21, {}


def encoder(shape, width=8):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), width), nn.Dropout(0.2))


class AbsoluteError(Scalar):
    def loss(self, raw, target, fractions):
        error = (raw[..., 0] - target.shift - target.scale * target.next[..., 0]).abs()
        return error, error


class Pessimist:
    def __call__(self, passes):
        worst = passes.target_next_q.argmin(-1)
        return Target(passes.batch.reward, passes.batch.discount, pick(passes.target_next, worst))


class Shrink(nn.Module):
    def __init__(self, network, weight=1.0):
        super().__init__()
        self.weight = weight

    def forward(self, member):
        return self.weight * torch.square(member.features).mean()
