"""Playing a pool, and keeping what happened in a form that can be compared."""

from zlib import crc32

import numpy as np

from rainbowx.envs.pool import Step


def step(pool, actions, active=None):
    """One step, copied so that it outlives the next."""
    pool.send(np.broadcast_to(actions, pool.count), active)
    *arrays, episodes = pool.receive()
    return Step(*map(np.copy, arrays), episodes)


def trace(pool, steps, seed=0):
    """A digest of each of `steps` random steps, with the episodes that ended in it."""
    table = np.random.default_rng(seed).integers(pool.spec.actions, size=(steps, pool.count))
    digests = []
    for actions in table:
        *arrays, episodes = step(pool, actions)
        digests.append(([crc32(array) for array in (*arrays, pool.obs)], episodes))
    return digests


def episodes_in(digests):
    return [episode for _, episodes in digests for episode in episodes]
