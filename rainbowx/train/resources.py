"""Dividing the cores between torch and the environments' workers."""

from dataclasses import dataclass
from math import ceil

from numpy.typing import ArrayLike

from rainbowx.config.run import AtariEnv
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.envs.pool import EnvPool, Step
from rainbowx.system.machine import cpu_budget

MAX_TORCH_THREADS = 16
LIGHT_SAMPLES_PER_STEP = 4
"""An agent that samples at most this many transitions per step gives its workers half the cores."""
CORES_PER_WORKER = 4


@dataclass(frozen=True)
class CpuSplit:
    """Torch's threads and the environments' workers. If they `take_turns`, only one side runs."""

    threads: int
    workers: int
    take_turns: bool


def split_cpu(config: Config, on_gpu: bool, recorded_threads: int | None = None) -> CpuSplit:
    """Choose the threads and workers that the config leaves open, within the CPU budget.

    Results repeat bit for bit only with the same threads, so a resumed run keeps those that it
    recorded. On the CPU, a run that is given `threads` but not workers uses only that many cores.
    """
    budget, env = cpu_budget(), config.env
    threads = config.threads or recorded_threads
    if env.workers is not None:
        workers = env.workers
    elif not isinstance(env, AtariEnv) or env.count == 1:
        # A user's environment may be too cheap to be worth a message, or unfit for a subprocess.
        workers = 0
    elif on_gpu:
        workers = max(0, budget - (threads or 1))
    elif config.threads or not config.learning.lag or budget == 1:
        workers = 0
    elif _learns_lightly(config):
        workers = budget // 2
    elif budget >= CORES_PER_WORKER:
        workers = budget // CORES_PER_WORKER
    else:
        # Learning cannot spare a core, so all cores step the environments and then all learn.
        workers, threads = budget, threads or budget
    workers = min(workers, env.count)
    if workers and env.workers is None:
        # A step waits for the worker with the most environments, so the rest may have as many.
        workers = ceil(env.count / ceil(env.count / workers))
    if threads is None:
        one_is_enough = on_gpu or config.network.encoder.kind == "mlp"
        threads = 1 if one_is_enough else max(1, min(budget - workers, MAX_TORCH_THREADS))
    take_turns = env.workers is None and workers > 0 and threads + workers > budget
    return CpuSplit(threads, workers, take_turns)


def _learns_lightly(config: Config) -> bool:
    ratio, batch_size = config.learning.steps_per_update, config.learning.batch_size
    few_samples = isinstance(ratio, str) or batch_size / ratio <= LIGHT_SAMPLES_PER_STEP
    return few_samples and config.network.encoder.kind != "impala"


def training_envs(config: Config, cpu: CpuSplit) -> EnvPool:
    pool = _BlockingPool if cpu.take_turns else EnvPool
    seed = derive(config.seed, Stream.ENVIRONMENTS)
    return pool(config.env.settings(), config.env.count, seed, cpu.workers, config.log.live)


class _BlockingPool(EnvPool):
    """Finishes each step inside `send`, so that its workers are idle while the caller learns."""

    _finished_step: Step | None = None

    def send(self, actions: ArrayLike, active: ArrayLike | None = None) -> None:
        super().send(actions, active)
        self._finished_step = super().receive()

    def receive(self) -> Step:
        step, self._finished_step = self._finished_step, None
        return super().receive() if step is None else step
