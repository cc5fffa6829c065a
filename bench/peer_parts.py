"""What the peers' trainers share: EnvPool, and a preset's encoder in plain PyTorch."""

from typing import Any

import envpool
import torch
from torch import Tensor, nn

from rainbowx.config.schema import Config
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE
from rainbowx.system.machine import cpu_budget

WARMUP_STEPS = 256
"""A peer's arithmetic is dense, so a small replay can only favour it."""
STACK_SHAPE = (4, 84, 84)


def make_envpool(config: Config) -> Any:
    env = config.env
    pool = {"num_envs": env.count, "num_threads": min(env.count, cpu_budget())}
    if not hasattr(env, "game"):
        return envpool.make_gymnasium(env.name, **pool)
    return envpool.make_gymnasium(
        f"{env.name.title().replace('_', '')}-v5",
        episodic_life=env.life_terminal,
        repeat_action_probability=env.sticky,
        noop_max=max(1, env.noop_max),
        reward_clip=True,
        use_fire_reset=False,
        **pool,
    )


def final_epsilon(config: Config) -> float:
    return config.exploration.epsilon.end if config.exploration.kind == "epsilon" else 0.0


def target_period_updates(config: Config) -> int:
    steps = config.target.unit == "steps"
    return round(config.target.period / (float(config.learning.steps_per_update) if steps else 1))


def updates_per_round(config: Config) -> int:
    """The number of updates that are due after every environment has taken one step."""
    return round(config.env.count / float(config.learning.steps_per_update))


def convolutions(config: Config) -> tuple[nn.Sequential, int]:
    """The preset's convolutions, channels-last, and the number of features that they give."""
    shapes = {"nature": NATURE, "data-efficient": DATA_EFFICIENT}[config.network.encoder.kind]
    layers, inputs = nn.Sequential(), STACK_SHAPE[0]
    for channels, kernel, stride in shapes:
        layers.extend([nn.Conv2d(inputs, channels, kernel, stride), nn.ReLU(inplace=True)])
        inputs = channels
    layers.append(_FlattenInPlace()).to(memory_format=torch.channels_last)
    return layers, layers(torch.zeros(1, *STACK_SHAPE)).shape[1]


class _FlattenInPlace(nn.Module):
    """Flattens a channels-last tensor in its own order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)
