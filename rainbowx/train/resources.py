"""Sharing the CPU between torch and the workers, and keeping within the memory."""

from dataclasses import dataclass

from rainbowx.config.run import AtariEnv
from rainbowx.config.schema import Config
from rainbowx.errors import InputError
from rainbowx.replay import Replay
from rainbowx.system.machine import cpu_budget, free_memory_bytes

MOST_TORCH_THREADS = 16
LIGHT_SAMPLES_A_STEP = 4
CORES_A_WORKER = 4
PROJECTION_TRANSITIONS = 2_000
RESERVE_BYTES = 512 << 20
"""Room to evaluate and to write a checkpoint."""


@dataclass(frozen=True)
class CpuShare:
    threads: int
    workers: int


def share_cpu(config: Config, on_gpu: bool, recorded_threads: int | None = None) -> CpuShare:
    """Torch's threads and the environments' workers.

    Equal bits need equal threads, so a resumed run keeps those that it recorded. On the CPU, a run
    that is given `threads` keeps to that many cores unless it is given workers too.
    """
    budget, env, learning = cpu_budget(), config.env, config.learning
    workers = env.workers
    if workers is None:
        ratio = learning.steps_per_update
        light = isinstance(ratio, str) or learning.batch_size / ratio <= LIGHT_SAMPLES_A_STEP
        light = light and config.network.encoder.kind != "impala"
        # A user's environment may be too cheap to be worth a message, or unfit for a subprocess.
        if not isinstance(env, AtariEnv) or env.count == 1:
            workers = 0
        elif on_gpu:
            workers = budget - (config.threads or 1)
        elif config.threads or not learning.lag:
            workers = 0
        elif light or budget >= CORES_A_WORKER:
            workers = budget // (2 if light else CORES_A_WORKER)
        elif budget > 1:
            # No core can be spared, so all step the environments and then all learn.
            return CpuShare(recorded_threads or budget, min(budget, env.count))
        else:
            workers = 0
    workers = max(0, min(workers, env.count))
    small = on_gpu or config.network.encoder.kind == "mlp"
    spare = 1 if small else max(1, min(budget - workers, MOST_TORCH_THREADS))
    return CpuShare(config.threads or recorded_threads or spare, workers)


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
