"""Replays whose frames are single numbers, so that a stack reads as a short list."""

from dataclasses import astuple

import numpy as np

from rainbowx import Replay


def stamped(capacity=64, **settings):
    settings = {"history": 2, "n_step": 3, "gamma": 0.5, "seed": 0} | settings
    return Replay(capacity, (), "int64", **settings)


def count_on(replay, start, stop):
    """Steps of one endless episode: step t leads from [t - 1, t] to [t, t + 1]."""
    for stamp in range(start, stop):
        replay.add([stamp - 1, stamp], stamp, stamp, stamp + 1, False, False)
    return replay


def samples_by_key(replay):
    """Every transition that can be drawn, given equal priorities."""
    batch = replay.sample(2 * len(replay), details=True)
    return {
        key: {name: values[row].tolist() for name, values in vars(batch).items()}
        for row, key in enumerate(batch.key.tolist())
    }


def assert_equal_batches(one, other):
    for left, right in zip(astuple(one), astuple(other), strict=True):
        assert np.array_equal(left, right)


def drifting_frames(count, changes, seed=0):
    """84×84 frames, each of which differs from one background in about `changes` pixels."""
    rng = np.random.default_rng(seed)
    frames = np.tile(rng.integers(256, size=84 * 84, dtype=np.uint8), (count, 1))
    frames[np.arange(count)[:, None], rng.integers(84 * 84, size=(count, changes))] += 1
    return frames.reshape(count, 84, 84)


def add_frames(replay, frames, steps):
    """`steps` steps of one environment that goes through `frames` again and again."""
    for step in range(steps):
        start = step % (len(frames) - 4)
        replay.add(frames[start : start + 4], step, 0, frames[start + 4], False, False)
    return replay
