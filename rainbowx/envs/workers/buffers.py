"""The arrays that carry actions to the environments and their results back."""

from typing import NamedTuple

import numpy as np

from rainbowx.envs.interface import ObservationSpec
from rainbowx.system.packing import Layout

# Given instead of an action, these leave an environment as it is, or start a new episode.
SKIP, RESET = -1, -2

# A pool returns three sets of stacks without copying: from before a step, after it, and after
# the resets that follow it. Each has a page.
PAGES = 3


class StepBuffers(NamedTuple):
    """Views of one block of memory, which may be shared between processes."""

    stacks: np.ndarray  # A step reads the stacks on one page, and writes them to that or another.
    reset_frames: np.ndarray  # Where an episode has just ended, the first frame of the next.
    reset_lives: np.ndarray
    actions: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    lives: np.ndarray


def buffer_layout(spec: ObservationSpec, count: int) -> Layout:
    """The fields of `StepBuffers` for `count` environments."""
    return {
        "stacks": ((PAGES, count, spec.history, *spec.frame_shape), spec.dtype),
        "reset_frames": ((count, *spec.frame_shape), spec.dtype),
        "reset_lives": ((count,), np.int32),
        "actions": ((count,), np.int64),
        "reward": ((count,), np.float32),
        "terminated": ((count,), np.bool_),
        "truncated": ((count,), np.bool_),
        "life_lost": ((count,), np.bool_),
        "lives": ((count,), np.int32),
    }
