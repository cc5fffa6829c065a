"""How many runs fit on this machine at once, and whether a sweep fits on its disk."""

import ctypes
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import inf, prod
from pathlib import Path

from rainbowx.config.run import AtariEnv, GymEnv
from rainbowx.config.schema import Config
from rainbowx.errors import InputError, RunError
from rainbowx.store.checkpoint import KEPT
from rainbowx.sweep.plan import Job
from rainbowx.system.machine import cpu_budget, free_memory_bytes

ATARI_BYTES_PER_PIXEL = 0.51
"""For a compressed frame of the busiest game measured. The mean over games is about 0.2."""
TRANSITION_BYTES = 80
PROCESS_BYTES = 1 << 30
"""Torch, the networks and the environments."""
GPU_PROCESS_BYTES = 3 << 29
"""CUDA's context, and its libraries with their workspaces."""
GPU_BYTES_PER_SAMPLE = {"mlp": 0, "conv": 2 << 20, "data-efficient": 2 << 20, "nature": 2 << 20}
LARGE_SAMPLE_BYTES = 20 << 20
NETWORKS_ON_A_GPU = 24
"""The weights, their moments and gradients, the noisy weights, and capture's copies."""
MAX_RUNS_PER_GPU = 4
ENCODER_BYTES = {"mlp": 1 << 20, "conv": 8 << 20, "data-efficient": 8 << 20}
LARGE_NETWORK_BYTES = 32 << 20
NETWORKS_PER_CHECKPOINT = 4
"""Online, target, and the optimiser's two moments."""


@dataclass(frozen=True)
class Footprint:
    """Estimates, in bytes, for a run at its end."""

    memory: int
    checkpoint: int
    models: int
    gpu: int

    @classmethod
    def of(cls, config: Config) -> "Footprint":
        members, saving = config.ensemble.members, config.checkpoint
        network = members * ENCODER_BYTES.get(config.network.encoder.kind, LARGE_NETWORK_BYTES)
        steps = inf if config.initial.replay else config.steps or inf
        transition = _frame_bytes(config) + TRANSITION_BYTES
        replay = int(min(config.replay.capacity, steps) * transition)
        snapshots = (getattr(config, saving.unit) or 0) // (saving.snapshot_period or inf)
        checkpoint = replay + NETWORKS_PER_CHECKPOINT * network
        sample = GPU_BYTES_PER_SAMPLE.get(config.network.encoder.kind, LARGE_SAMPLE_BYTES)
        batches = members * config.learning.batch_size * sample
        gpu = GPU_PROCESS_BYTES + NETWORKS_ON_A_GPU * network + batches
        return cls(PROCESS_BYTES + replay, checkpoint, int(2 + snapshots) * network, gpu)


@cache
def gpu_count() -> int:
    """The GPUs that torch can use."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0  # With no driver, there is no need to wait for torch.
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@cache
def free_gpu_bytes() -> list[int]:
    """Of each GPU. Asking opens the GPU, so another process asks, and gives that memory back."""
    free = f"(torch.cuda.mem_get_info(gpu)[0] for gpu in range({gpu_count()}))"
    command = [sys.executable, "-P", "-c", f"import torch; print(*{free})"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError("A GPU cannot be opened. `rainbowx doctor` says why.")
    return list(map(int, answer.stdout.split()))


def usable_gpus(config: Config) -> range:
    """The GPUs that a run may be put on. It is empty for a run on the CPU."""
    kind, _, index = config.device.partition(":")
    gpus = range(0 if kind == "cpu" else gpu_count())
    gpus = gpus[int(index) : int(index) + 1] if index else gpus
    if kind == "cuda" and not gpus:
        raise InputError(
            f"There is no device '{config.device}' that torch can use here. See `rainbowx doctor`."
        )
    return gpus


def runs_that_fit(jobs: Sequence[Job]) -> int:
    """How many of the most demanding run fit in the cores, the memory and the GPUs."""
    limits, cores, memory = [len(jobs)], cpu_budget(), free_memory_bytes()
    for config in (job.config for job in jobs):
        limits.append(cores // ((config.threads or 1) + (config.env.workers or 0)))
        footprint = Footprint.of(config)
        limits.append(memory // footprint.memory)
        if gpus := usable_gpus(config):
            each = min(free_gpu_bytes()[gpu] for gpu in gpus) // footprint.gpu
            limits.append(len(gpus) * min(each, MAX_RUNS_PER_GPU))
    return max(1, min(limits))


def check_disk(jobs: Sequence[Job], out: Path, at_once: int, drop_replay: bool) -> None:
    """Refuse a sweep that will not fit. A run keeps two checkpoints, and a third while it saves."""
    sizes = [Footprint.of(job.config) for job in jobs]
    checkpoints = sorted((size.checkpoint for size in sizes), reverse=True)
    least = sum(size.models for size in sizes) + (KEPT + 1) * sum(checkpoints[:at_once])
    need = least if drop_replay else least + KEPT * sum(checkpoints[at_once:])
    room = shutil.disk_usage(out).free + sum(
        file.stat().st_size for job in jobs for file in job.folder.checkpoints.glob("*/*")
    )
    if need > room:
        hint = f" With --drop-replay it needs {least / 1e9:,.1f} GB." if least < need else ""
        raise InputError(
            f"The sweep needs about {need / 1e9:,.1f} GB of disk, and {out} has room for "
            f"{room / 1e9:,.1f} GB.{hint} Lower replay.capacity or --jobs, or add "
            "--no-disk-check to start anyway."
        )


def _frame_bytes(config: Config) -> float:
    if isinstance(config.env, AtariEnv):
        return prod(config.env.size) * ATARI_BYTES_PER_PIXEL
    return _gym_frame_bytes(config.env.model_dump_json())


@cache
def _gym_frame_bytes(env_json: str) -> int:
    """Uncompressed, since nothing is known of how much changes from frame to frame."""
    from rainbowx.envs.pool import probe

    spec = probe(GymEnv.model_validate_json(env_json).settings())
    return prod(spec.frame_shape) * spec.dtype.itemsize
