"""Every shipped preset under `smoke`, with observations that suit it."""

from dataclasses import replace

import numpy as np

from rainbowx import load_config
from rainbowx.agent.graph_check import ATARI
from rainbowx.config.presets import shipped_presets
from rainbowx.envs.interface import ObservationSpec

VECTORS = ObservationSpec(1, (4,), np.dtype(np.float32), 2, image=False)
UNSHIPPED = {
    "other tasks": ("der", {"ensemble": {"members": 2, "tasks": ["dsc-0.9+ci-l", "none"]}}),
    "own targets": ("iqn", {"ensemble": {"members": 2, "coupling": "own"}}),
    "no target": ("dqn-nature", {"target": "none", "optimizer.clip": 1}),
}
"""Settings that no preset has."""
NAMES = [*shipped_presets(), *UNSHIPPED]


def preset(name, full_size=False):
    """The config and the observations. Smaller frames give the same operations much sooner."""
    base, overrides = UNSHIPPED.get(name, (name, {}))
    config = load_config(base, "smoke", overrides=overrides)
    if config.network.encoder.kind == "mlp":
        return config, VECTORS
    return config, ATARI if full_size else replace(ATARI, frame_shape=(36, 36))
