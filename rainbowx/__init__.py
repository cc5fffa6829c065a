"""A fast, exact trainer for Rainbow DQN and its family.

Names are imported on first use, so that the replay and the environments load without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rainbowx.agent.learner import Learner
    from rainbowx.config.loading import load_config
    from rainbowx.envs.atari.vector import AtariVectorEnv
    from rainbowx.replay import Batch, Replay
    from rainbowx.replay.sum_tree import SumTree
    from rainbowx.store.models import load_policy
    from rainbowx.train.callbacks import Callback
    from rainbowx.train.trainer import Trainer

__version__ = "0.1.0"
__all__ = [
    "AtariVectorEnv",
    "Batch",
    "Callback",
    "Learner",
    "Replay",
    "SumTree",
    "Trainer",
    "load_config",
    "load_policy",
]

_HOMES = {
    "AtariVectorEnv": "envs.atari.vector",
    "Batch": "replay",
    "Callback": "train.callbacks",
    "Learner": "agent.learner",
    "Replay": "replay",
    "SumTree": "replay.sum_tree",
    "Trainer": "train.trainer",
    "load_config": "config.loading",
    "load_policy": "store.models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rainbowx' has no attribute {name!r}")
    return getattr(import_module(f"rainbowx.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
