"""Prioritized n-step replay, and the sum tree beneath it. Nothing here imports torch."""

from rainbowx._core import SnapshotError
from rainbowx.replay.batch import Batch
from rainbowx.replay.buffer import Replay
from rainbowx.replay.sum_tree import SumTree

__all__ = ["Batch", "Replay", "SnapshotError", "SumTree"]
