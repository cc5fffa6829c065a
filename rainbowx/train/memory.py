"""Whether a run fits in the memory."""

from rainbowx.errors import InputError
from rainbowx.replay import Replay
from rainbowx.system.machine import free_memory_bytes

PROJECTION_TRANSITIONS = 2_000
RESERVE_BYTES = 512 << 20
"""Room to evaluate and to write a checkpoint."""


class MemoryWatch:
    """Projects the replay's need from its first transitions, and notices memory running out."""

    def __init__(self, replay: Replay, steps_left: int | None) -> None:
        self._replay = replay
        self._held, self._bytes = len(replay), replay.nbytes
        self._final = min(replay.capacity, len(replay) + (steps_left or replay.capacity))
        self._projected = False

    def check(self) -> str | None:
        """Raises InputError if the replay will not fit. Returns a reason to stop now, if any."""
        replay, free = self._replay, free_memory_bytes()
        added = len(replay) - self._held
        if not self._projected and added >= PROJECTION_TRANSITIONS:
            self._projected = True
            growth = (replay.nbytes - self._bytes) / added * (self._final - len(replay))
            if growth > free - RESERVE_BYTES:
                raise InputError(
                    f"The replay will need about {(replay.nbytes + growth) / 1e9:,.1f} GB "
                    f"of memory for {self._final:,} transitions, but it can have only "
                    f"{max(0, replay.nbytes + free - RESERVE_BYTES) / 1e9:,.1f} GB. "
                    "Lower replay.capacity."
                )
        if free < RESERVE_BYTES / 2:
            return f"only {free / 1e6:,.0f} MB of memory is left"
        return None
