"""Environments divided into groups that step in parallel, one group to a process."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np

from rainbowx.envs.interface import EnvFactory
from rainbowx.envs.settings import AtariSettings, EnvSettings
from rainbowx.envs.workers.buffers import StepBuffers, buffer_layout
from rainbowx.envs.workers.process import Worker
from rainbowx.envs.workers.serial import SerialEnvs
from rainbowx.errors import InputError, RunError
from rainbowx.system.machine import free_memory_bytes
from rainbowx.system.packing import Layout, packed_bytes, unpack
from rainbowx.system.scalars import whole_number

Group = SerialEnvs | Worker

MAX_ENVIRONMENTS = 65_536


def env_factory(settings: EnvSettings, render: bool = False) -> EnvFactory:
    """Check the settings against the real environment, and return a way to make it."""
    # These are imported here so that neither kind of environment loads the other's libraries.
    if isinstance(settings, AtariSettings):
        from rainbowx.envs.atari.env import atari_factory

        return atari_factory(settings)
    from rainbowx.envs.gymnasium.env import gym_factory

    return gym_factory(settings, render)


def seed_state(seed: Any, *spawn_key: int) -> int:
    """The first state, of 64 well-mixed bits, of the generator of an environment's seeds."""
    try:
        sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    except (TypeError, ValueError):
        raise InputError(f"seed must be made of integers of at least 0, not {seed!r}.") from None
    return int(sequence.generate_state(1, np.uint64)[0])


class ParallelEnvs:
    """`count` environments in `workers` processes, or in this one if that is 0.

    `seed` is for their constructors. They need a `seed` call and a RESET before they can step. A
    call that fails or is interrupted leaves its work half done, so it closes all of them.
    """

    def __init__(
        self,
        settings: EnvSettings,
        count: int,
        workers: int,
        autoreset: bool,
        render: bool = False,
        seed: Any = 0,
    ) -> None:
        self.count = whole_number("The number of environments", count, 1, MAX_ENVIRONMENTS)
        workers = min(whole_number("workers", workers, 0), self.count)
        self.factory = env_factory(settings, render)
        layout = buffer_layout(self.factory.spec, self.count)
        if (size := packed_bytes(layout)) > (free := free_memory_bytes()):
            raise InputError(
                f"The observations of {count} environments need {size / 2**30:,.1f} GiB, and "
                f"{free / 2**30:,.1f} GiB is free. Use fewer, or a smaller size or history."
            )
        self.groups: list[Group] = []
        self._parent_of_workers = os.getpid() if workers else None
        self.close = weakref.finalize(self, _close, self.groups, os.getpid())
        if workers:
            self._start_workers(workers, layout, autoreset)
        else:
            self.buffers = StepBuffers(**unpack(layout, bytearray(size)))
            self.groups.append(SerialEnvs(self.factory, self.buffers, range(self.count), autoreset))
        self.call("open", [seed_state(seed, env) for env in range(self.count)])

    def send(self, group: Group, *call: Any) -> None:
        """Start a call in one group: the name of a method of `SerialEnvs`, and its arguments."""
        self.check_open()
        try:
            group.send(*call)
        except BaseException:
            self.close()
            raise

    def receive(self, groups: Iterable[Group]) -> list[Any]:
        """Finish the calls of these groups, and join the lists that they return."""
        self.check_open()
        joined: list[Any] = []
        try:
            for group in groups:
                joined += group.receive() or ()
        except BaseException:
            self.close()
            raise
        return joined

    def call(self, method: str, *per_env: Sequence[Any]) -> list[Any]:
        """Call every group with its rows of the arguments, and join the lists that they return."""
        for group in self.groups:
            self.send(group, method, *(values[group.rows] for values in per_env))
        return self.receive(self.groups)

    def render(self, indices: Container[int]) -> list[np.ndarray]:
        images = self.call("render", [index in indices for index in range(self.count)])
        if any(image is None for image in images):
            raise InputError(
                "The environment gives no picture. It needs render=True and the render mode "
                "'rgb_array'; a function that makes it should take a render_mode argument."
            )
        return images

    def check_actions(self, actions: Any, count: int) -> np.ndarray:
        """`actions` as an array [count] of valid actions."""
        array = np.asarray(actions)
        if array.shape != (count,):
            if array.size != count or array.shape[1:] not in ((), (1,)):
                raise InputError(f"actions must have the shape ({count},), not {array.shape}.")
            array = array.reshape(count)
        values, limit = array.tolist(), self.factory.spec.actions
        kind = array.dtype.kind
        whole = kind in "iub" or (kind == "f" and all(map(float.is_integer, values)))
        if not whole or min(values) < 0 or max(values) >= limit:
            raise InputError(f"actions must be whole numbers from 0 to {limit - 1}, not {array}.")
        return array

    def check_open(self) -> None:
        if not self.groups:
            raise RunError("The environments are closed.")
        if self._parent_of_workers and self._parent_of_workers != os.getpid():
            raise RunError(
                "These environments' workers belong to the process that this one was forked from. "
                "Make new environments after the fork."
            )

    def _start_workers(self, workers: int, layout: Layout, autoreset: bool) -> None:
        # cloudpickle can send what a user defined in their script, which a worker never imports.
        import cloudpickle  # type: ignore[import-untyped]

        try:
            pickled_factory = cloudpickle.dumps(self.factory)
        except Exception as error:
            raise InputError(f"The environment cannot be sent to a worker: {error}.") from error
        with _anonymous_file() as file:
            file.truncate(packed_bytes(layout))
            self.buffers = StepBuffers(**unpack(layout, mmap.mmap(file.fileno(), 0)))
            for start, stop in pairwise(self.count * i // workers for i in range(workers + 1)):
                self.groups.append(Worker(range(start, stop), file.fileno()))
        for worker in self.groups:
            self.send(worker, pickled_factory, layout, worker.indices, autoreset)


def _anonymous_file() -> IO[bytes]:
    """Memory that the system frees when its last user exits, even by a crash."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("rainbowx"), "r+b")
    return tempfile.TemporaryFile()


def _close(groups: list[Group], owner_pid: int) -> None:
    if os.getpid() != owner_pid:  # A forked copy must leave the workers to their parent.
        return
    closing = groups.copy()
    groups.clear()
    for group in closing:
        group.close()
    for group in closing:
        if isinstance(group, Worker):
            group.join()
