"""Resuming a run whose environments failed in the middle of a step."""

import numpy as np

from rainbowx.envs.pool import Episode
from rainbowx.train.loop import Loop, OnUpdate


def finish_step(loop: Loop, actions: np.ndarray, on_update: OnUpdate) -> list[Episode]:
    """Finish a step that was counted, but whose environments failed. No update is made twice."""
    loop.envs.send(actions)
    if loop.config.learning.lag:
        loop._learn(on_update)
        return loop._store(actions, loop.envs.receive())
    episodes = loop._store(actions, loop.envs.receive())
    loop._learn(on_update)
    return episodes
