"""Choosing actions [B] from action values [B, A], on the host."""

import numpy as np


def epsilon_greedy(values: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    actions = values.argmax(1)
    if epsilon > 0:
        exploring = rng.random(len(values)) < epsilon
        if count := np.count_nonzero(exploring):
            actions[exploring] = rng.integers(values.shape[1], size=count)
    return actions


def softmax(values: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
    """A draw from softmax(values / temperature), by the Gumbel-max trick."""
    return (values + temperature * rng.gumbel(size=values.shape)).argmax(1)
