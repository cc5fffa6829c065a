"""Where a learner's batches come from."""

from typing import Protocol

import numpy as np

from rainbowx.replay import Batch, Replay
from rainbowx.system.packing import Layout


class BatchSource(Protocol):
    """Fills batches whose fields lead with [N, B]: a batch for each member, or one for them all."""

    @property
    def layout(self) -> Layout:
        """The shape and dtype of each field of `Batch` that it fills."""

    @property
    def ready(self) -> bool:
        """Whether there is anything to draw."""

    def fill(self, batch: Batch[np.ndarray], beta: float) -> None:
        """Write the next transitions into `batch`, with importance weights of exponent `beta`."""

    def feed_back(self, keys: np.ndarray, errors: np.ndarray) -> None:
        """Take the errors [N, B] that an update found for the transitions with these keys."""


class ReplaySource:
    """Prioritized replay (Schaul et al. 2016), with a batch for each of the replay's members."""

    def __init__(
        self, replay: Replay, batch_size: int, details: bool, priority_offset: float
    ) -> None:
        self.replay, self.priority_offset = replay, priority_offset
        self.layout = {
            name: ((replay.members, *shape), dtype)
            for name, (shape, dtype) in replay.layout(batch_size, details).items()
        }
        # A learner fills the same few batches over and over.
        self._member_batches: dict[Batch[np.ndarray], list[Batch[np.ndarray]]] = {}

    @property
    def ready(self) -> bool:
        return all(map(self.replay.sampleable, range(self.replay.members)))

    def fill(self, batch: Batch[np.ndarray], beta: float) -> None:
        if batch not in self._member_batches:
            self._member_batches[batch] = [batch[member] for member in range(self.replay.members)]
        for member, rows in enumerate(self._member_batches[batch]):
            self.replay.sample(len(rows.key), beta, out=rows, member=member)

    def feed_back(self, keys: np.ndarray, errors: np.ndarray) -> None:
        if self.replay.alpha > 0:
            for member, priorities in enumerate(errors + self.priority_offset):
                self.replay.update_priorities(keys[member], priorities, member=member)
