"""A policy's episodes as captioned pictures."""

from collections.abc import Callable

import numpy as np
import torch
from PIL.Image import Image

from rainbowx.agent.policy import Policy
from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import EnvSettings
from rainbowx.evaluate.episodes import Protocol, Scores, play_episodes
from rainbowx.evaluate.pictures import captioned


def natural_fps(settings: EnvSettings) -> float:
    """The steps per second that look like real time. Raises InputError if it cannot render."""
    with EnvPool(settings, 1, 0, render=True) as pool:
        pool.render()
        return pool.frames_per_second


def show_episode(
    policy: Policy, protocol: Protocol, seed: int, trained_steps: int, show: Callable[[Image], None]
) -> Scores:
    """Play one episode, and call `show` with each picture that the policy acts on."""

    def watch(pool: EnvPool, returns: np.ndarray) -> None:
        score = f"{returns[0]:z,.2f}".rstrip("0").rstrip(".")
        show(captioned(pool.render(), f"after {trained_steps:,} steps", f"score {score}"))

    # A user's environment or module may use torch's global generator, which training also uses.
    with torch.random.fork_rng([]):
        return play_episodes(policy, protocol, 1, seed, render=True, watch=watch)
