"""Whether a run fits in the memory."""

from rainbowx.errors import InputError, RunError
from rainbowx.replay import Replay
from rainbowx.system.machine import free_memory_bytes

PROJECTION_TRANSITIONS = 2_000
PROJECTION_STEPS_PER_ENV = 128
"""An environment's first few frames say little about how well its later ones compress."""
RESERVE_BYTES = 512 << 20
"""Room to evaluate and to write a checkpoint."""


class MemoryWatch:
    """Projects the replay's need from its first transitions, and notices memory running out."""

    def __init__(self, replay: Replay, steps_left: int | None) -> None:
        self._replay = replay
        self._held, self._bytes = len(replay), replay.nbytes - replay.spare_bytes
        self._final = min(replay.capacity, len(replay) + (steps_left or replay.capacity))
        self._projected = False

    def check(self) -> None:
        """Raises InputError if the replay will not fit, and RunError if memory is running out."""
        replay, free = self._replay, free_memory_bytes()
        added = len(replay) - self._held
        enough = max(PROJECTION_TRANSITIONS, PROJECTION_STEPS_PER_ENV * replay.envs)
        if not self._projected and added >= enough:
            self._projected = True
            transition_bytes = (replay.nbytes - replay.spare_bytes - self._bytes) / added
            growth = transition_bytes * (self._final - len(replay))
            if growth > free - RESERVE_BYTES:
                raise InputError(
                    f"The replay will need about {(replay.nbytes + growth) / 1e9:,.1f} GB "
                    f"of memory for {self._final:,} transitions, but it can have only "
                    f"{max(0, replay.nbytes + free - RESERVE_BYTES) / 1e9:,.1f} GB. "
                    "Lower replay.capacity, or shrink images with env.size."
                )
        if free < RESERVE_BYTES / 2:
            raise RunError(f"Stopped, because only {free / 1e6:,.0f} MB of memory is left.")
