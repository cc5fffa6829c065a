"""A policy's episodes as captioned pictures."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL.Image import Image

from rainbowx.agent.policy import Policy
from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import EnvSettings
from rainbowx.evaluate.episodes import Protocol, play_episodes
from rainbowx.evaluate.pictures import captioned
from rainbowx.evaluate.playing import Scores
from rainbowx.system.digits import format_score


def natural_fps(settings: EnvSettings) -> float:
    """The steps per second that look like real time. Raises InputError if it cannot render."""
    with EnvPool(settings, 1, 0, render=True) as pool:
        pool.render()
        return pool.frames_per_second


def show_episode(
    policy: Policy,
    protocol: Protocol,
    seed: int,
    trained_steps: int,
    show: Callable[[Image], None],
    played: int = 0,
) -> Scores:
    """Play one episode, and call `show` with each picture that the policy acts on."""

    def watch(pool: EnvPool, returns: np.ndarray) -> None:
        score = re.sub(r"\.0+$", "", format_score(returns[0]))
        show(captioned(pool.render(), f"after {trained_steps:,} steps", f"score {score}"))

    if protocol.horizon is not None:  # Whatever is shown must count.
        protocol = replace(protocol, max_steps=protocol.max_steps or protocol.horizon.lookahead)
    return play_episodes(policy, protocol, 1, seed, played=played, render=True, watch=watch)
