"""Environments divided among runners, with the board that they share."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np

from rainbowx.envs.interface import ObservationSpec, Recipe
from rainbowx.envs.settings import AtariSettings, EnvSettings
from rainbowx.envs.workers.board import PAGES, Board
from rainbowx.envs.workers.runners import LocalRunner, WorkerRunner
from rainbowx.envs.workers.shard import Rules
from rainbowx.errors import InputError, RunError
from rainbowx.system.machine import free_memory_bytes
from rainbowx.system.scalars import whole_number

Runner = LocalRunner | WorkerRunner

MAX_ENVIRONMENTS = 65_536


def find_recipe(settings: EnvSettings, render: bool = False) -> Recipe:
    """Check the settings against the real environment."""
    # Imported here so that neither kind pays for the other's libraries.
    if isinstance(settings, AtariSettings):
        from rainbowx.envs.atari.env import atari_recipe

        return atari_recipe(settings)
    from rainbowx.envs.gymnasium.env import gym_recipe

    return gym_recipe(settings, render)


def seed_stream(seed: Any, *spawn_key: int) -> int:
    """64 well-mixed bits, from which one environment draws its episodes' seeds."""
    try:
        sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    except (TypeError, ValueError):
        raise InputError(f"seed must be made of integers of at least 0, not {seed!r}.") from None
    return int(sequence.generate_state(1, np.uint64)[0])


class Fleet:
    """`count` environments in `workers` processes, or in this one if that is 0.

    They need a `seed` call and a RESET order before they can step.
    """

    def __init__(
        self, settings: EnvSettings, count: int, workers: int, render: bool, autoreset: bool
    ) -> None:
        self.count = whole_number("The number of environments", count, 1, MAX_ENVIRONMENTS)
        self.workers = min(whole_number("workers", workers, 0), self.count)
        life_terminal = isinstance(settings, AtariSettings) and settings.life_terminal
        rules = Rules(settings.reward_clip, life_terminal, autoreset)
        self.recipe = find_recipe(settings, render)
        _check_memory(self.recipe.spec, self.count)
        self.runners: list[Runner] = []
        self.close = weakref.finalize(self, _close, self.runners, os.getpid())
        if self.workers:
            self._start_workers(rules)
        else:
            self.board = Board(self.recipe.spec, self.count, bytearray)
            self.runners.append(LocalRunner(self.recipe, rules, self.board, range(self.count)))

    def _start_workers(self, rules: Rules) -> None:
        # cloudpickle can send what a user defined in their script, which a worker never imports.
        import cloudpickle  # type: ignore[import-untyped]

        edges = [self.count * i // self.workers for i in range(self.workers + 1)]
        shares = [range(*pair) for pair in pairwise(edges)]
        try:
            plans = [cloudpickle.dumps((self.recipe, rules, self.count, share)) for share in shares]
        except Exception as error:
            raise InputError(f"The environment cannot be sent to a worker: {error}.") from error
        with _nameless_file() as file:

            def allocate(size: int) -> mmap.mmap:
                file.truncate(size)
                return mmap.mmap(file.fileno(), size)

            self.board = Board(self.recipe.spec, self.count, allocate)
            for share, plan in zip(shares, plans, strict=True):
                worker = WorkerRunner(share, file.fileno())
                self.runners.append(worker)
                worker.send_bytes(plan)

    def post(self, runner: Runner, method: str, *arguments: Any) -> None:
        """Start a call of one of `Shard`'s methods."""
        self.check_open()
        try:
            runner.post(method, *arguments)
        except BaseException:
            self.close()
            raise

    def result(self, runner: Runner) -> Any:
        """Finish a call. A failure or an interruption leaves a step half done, so it closes all."""
        self.check_open()
        try:
            return runner.result()
        except BaseException:
            self.close()
            raise

    def each(self, method: str, *per_env: Sequence[Any]) -> list[Any]:
        """Call every shard with its part of the arguments, and join the lists that come back."""
        for runner in self.runners:
            rows = slice(runner.indices.start, runner.indices.stop)
            self.post(runner, method, *(values[rows] for values in per_env))
        return [item for runner in self.runners for item in self.result(runner) or ()]

    def render(self, index: int) -> np.ndarray:
        index = whole_number("index", index, 0, self.count - 1)
        runner = next(runner for runner in self.runners if index in runner.indices)
        self.post(runner, "render", index)
        if (picture := self.result(runner)) is None:
            raise InputError(
                "The environment gives no picture. It needs render=True and the render mode "
                "'rgb_array'; a function that makes it should take a render_mode argument."
            )
        return picture

    def check_actions(self, actions: Any, count: int) -> np.ndarray:
        """`actions` as an array [count] of valid actions."""
        array = np.asarray(actions)
        if array.shape != (count,):
            if array.size != count or array.ndim > 2 or array.shape[1:] not in ((), (1,)):
                raise InputError(f"actions must have the shape ({count},), not {array.shape}.")
            array = array.reshape(count)
        values, limit = array.tolist(), self.recipe.spec.actions
        kind = array.dtype.kind
        whole = kind in "iub" or (kind == "f" and all(map(float.is_integer, values)))
        if not whole or min(values) < 0 or max(values) >= limit:
            raise InputError(f"actions must be whole numbers from 0 to {limit - 1}, not {array}.")
        return array

    def check_open(self) -> None:
        if not self.runners:
            raise RunError("The environments are closed.")


def _check_memory(spec: ObservationSpec, count: int) -> None:
    need = PAGES * count * spec.history * math.prod(spec.frame_shape) * spec.dtype.itemsize
    if need > (free := free_memory_bytes()):
        raise InputError(
            f"The observations of {count} environments need {need / 2**30:,.1f} GiB, and "
            f"{free / 2**30:,.1f} GiB is free. Use fewer, or a smaller size or history."
        )


def _nameless_file() -> IO[bytes]:
    """Memory that the system frees with its last user, however that one dies."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("rainbowx"), "r+b")
    return tempfile.TemporaryFile()


def _close(runners: list[Runner], owner: int) -> None:
    if os.getpid() != owner:  # A forked copy must leave the workers to their parent.
        return
    closing, runners[:] = runners[:], []
    for runner in closing:
        runner.hang_up()
    for runner in closing:
        runner.join()
