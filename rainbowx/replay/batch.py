"""The fields of a batch, from the replay to the loss."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rainbowx.system.packing import Layout

Array = TypeVar("Array")
__all__ = ["Batch", "Layout"]


@dataclass(eq=False)
class Batch(Generic[Array]):
    """B transitions. Each return spans k steps: `n_step`, or fewer if the episode ends sooner.

    A replay gives NumPy arrays. Within an update they are tensors with one more leading axis,
    [N, B, ...]: a batch for each ensemble member, or one for them all.
    """

    obs: Array
    """[B, history, \\*frame_shape]"""
    action: Array
    """int64 [B]"""
    reward: Array
    """float32 [B]: the discounted sum of the k rewards."""
    discount: Array
    """float32 [B]: gamma^k, or 0 after a termination."""
    next_obs: Array
    """[B, history, \\*frame_shape]: the stack k steps after `obs`."""
    weight: Array
    """float32 [B]: importance weights, divided by the largest of the batch."""
    key: Array
    """int64 [B]: the number of transitions added before this one."""
    rewards: Array | None = None
    """float32 [B, n_step]: the separate rewards, zero past the episode's end."""
    horizon: Array | None = None
    """int64 [B]: k."""
    successor: Array | None = None
    """[B, history, \\*frame_shape]: the stack one step after `obs`."""

    def __getitem__(self, index: Any) -> "Batch[Array]":
        """Every field, indexed along its first axis."""
        fields = {name: array for name, array in vars(self).items() if array is not None}
        return Batch(**{name: array[index] for name, array in fields.items()})
