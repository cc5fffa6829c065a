"""Counts the dense arithmetic of training, and measures this machine's peak rate."""

from collections import Counter
from functools import cache, partial
from timeit import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import conv2d
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from rainbowx import kernels
from rainbowx.agent.actor import Actor
from rainbowx.agent.build import build_learner, build_policy, build_replay
from rainbowx.config.loading import amend
from rainbowx.config.schema import Config
from rainbowx.device.backends import open_backend, torch_settings
from rainbowx.envs.interface import ObservationSpec
from rainbowx.system.machine import cpu_budget

COUNTED_BATCH = 4
TRIES = 20
NO_WORK = ("empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view")


class OperationCounter(TorchDispatchMode):
    """Counts PyTorch's operations, except views and allocations, and their dense FLOPs."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.flops = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, and guarding against that takes seconds of imports."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, family = func(*args, **(kwargs or {})), func.overloadpacket
        view = func.is_view or torch.Tag.inplace_view in func.tags
        if not view and family.__name__ not in NO_WORK:
            self.operations[family.__name__] += 1
        if family in flop_registry:
            self.flops += flop_registry[family](*args, **(kwargs or {}), out_val=result)
        return result


class WorkCounts(NamedTuple):
    update: OperationCounter
    """For a batch of `COUNTED_BATCH` transitions."""
    acting: OperationCounter
    """For one observation from each environment."""


def count_work(config: Config, spec: ObservationSpec) -> WorkCounts:
    """Count one update and one acting pass in plain PyTorch, which is what a GPU captures."""
    small = amend(config, [("learning.batch_size", COUNTED_BATCH)])
    backend, work = open_backend("cpu", False), WorkCounts(OperationCounter(), OperationCounter())
    with torch.random.fork_rng([]), kernels.use(False):
        policy = build_policy(small, spec)
        learner = build_learner(small, policy, build_replay(small, spec), backend)
        noisy = config.exploration.kind != "greedy"
        actor = Actor(policy, backend, config.env.count, np.dtype(spec.dtype), noisy, 0)
        with work.update:
            learner.work()
        with work.acting:
            actor.work()
    return work


def flops_per_step(config: Config, spec: ObservationSpec) -> float:
    """Counts matrix products and convolutions only, with no saving for repeated inputs."""
    work, learning = count_work(config, spec), config.learning
    update = work.update.flops * learning.batch_size / COUNTED_BATCH
    return update / float(learning.steps_per_update) + work.acting.flops / config.env.count


@cache
def peak_flops() -> float:
    """FLOP/s on all cores, from the fastest call of a large convolution or matrix product."""
    cores, side, channels, size = cpu_budget(), 30, 256, 1536
    images, weight = (
        torch.rand(shape).to(memory_format=torch.channels_last)
        for shape in ((8 * cores, channels, side, side), (channels, channels, 3, 3))
    )
    left, right = torch.rand(size * cores // 2, size), torch.rand(size, size)
    calls = {
        partial(conv2d, images, weight): 2 * len(images) * (side - 2) ** 2 * weight.numel(),
        partial(torch.mm, left, right): 2 * len(left) * right.numel(),
    }
    with torch_settings(cores, torch.device("cpu"), False):
        return max(
            flops / min(repeat(call, repeat=TRIES, number=1)) for call, flops in calls.items()
        )
