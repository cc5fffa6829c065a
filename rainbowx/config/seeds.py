"""One seed, split into a stream for each user of randomness."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The values are part of what a seed means: add to them, and never change one."""

    ENVIRONMENTS = 1
    WEIGHTS = 2
    REPLAY = 3
    LEARNER = 4
    ACTOR = 5
    EXPLORATION = 6
    EVALUATION = 7
    HELD_STATES = 8


def derive(seed: int, stream: Stream, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, index))
    return int(sequence.generate_state(1, np.uint64)[0] >> 1)
