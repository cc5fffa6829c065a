"""A policy's games as captioned pictures. It needs the `video` extra."""

from collections.abc import Callable

import numpy as np
import torch
from PIL.Image import Image

from rainbowx.agent.policy import Policy
from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import EnvSettings
from rainbowx.evaluate.episodes import Protocol, Scores, play_games
from rainbowx.report.pictures import captioned


def natural_pace(settings: EnvSettings) -> float:
    """Steps a second at which the environment is shown. Raises InputError if it cannot draw."""
    with EnvPool(settings, 1, 0, render=True) as pool:
        pool.render()
        return pool.frames_per_second


def film_game(
    policy: Policy, protocol: Protocol, seed: int, trained_steps: int, show: Callable[[Image], None]
) -> Scores:
    """Play one game, and call `show` with each picture that the policy acts on."""

    def watch(pool: EnvPool, returns: np.ndarray) -> None:
        score = f"{returns[0]:z,.2f}".rstrip("0").rstrip(".")
        show(captioned(pool.render(), f"after {trained_steps:,} steps", f"score {score}"))

    # Nothing that a user's environment or module draws here may change what is learned.
    with torch.random.fork_rng([]):
        return play_games(policy, protocol, 1, seed, render=True, watch=watch)
