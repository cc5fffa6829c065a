"""Prioritized n-step replay over many environments, with losslessly compressed frames."""

import dataclasses
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rainbowx import _core
from rainbowx._core import SnapshotError
from rainbowx.replay.arguments import flags, floats, frames, integers
from rainbowx.replay.batch import Batch, Layout
from rainbowx.system.scalars import whole_number


class Replay:
    """The newest `capacity` transitions of `envs` environments together.

    Each frame is stored once, and what is sampled is byte for byte what was added. Any thread may
    call any method. A call that raises ValueError has changed nothing.

    Args:
        capacity: The most transitions held, over all environments together.
        frame_shape: The shape of one frame, which may be an image or a vector.
        dtype: The dtype of a frame. Any numeric dtype works.
        envs: The number of environments that add transitions.
        history: The number of frames in an observation.
        n_step: The most rewards in a return.
        gamma: The discount of the returns.
        alpha: A priority is error^alpha (Schaul et al., 2016), so 0 samples uniformly.
        seed: The seed of the draws and of the members' masks, or None for a random one.
        members: The number of independent sets of priorities, one for each member of an ensemble.
        member_probability: The chance that a member may draw a given transition. At least one
            member always may.
        threads: The most threads that decode a large batch. Results never depend on it.

    Attributes:
        origin: A dict of JSON values that says where the transitions came from, saved with them.
            The trainer notes the environment in it.
    """

    def __init__(
        self,
        capacity: int,
        frame_shape: Sequence[int] | int = (84, 84),
        dtype: DTypeLike = "uint8",
        envs: int = 1,
        history: int = 4,
        n_step: int = 3,
        gamma: float = 0.99,
        alpha: float = 0.5,
        seed: int | None = None,
        members: int = 1,
        member_probability: float = 1.0,
        threads: int = 1,
    ) -> None:
        frame_shape, dtype = _frame_type(frame_shape, dtype)
        if seed is not None:
            if not isinstance(seed, int | np.integer) or seed < 0:
                raise ValueError(f"seed is {seed!r}; expected None or an integer from 0 up")
            seed = int(seed)
        settings = _core.ReplaySettings()
        settings.capacity = whole_number("capacity", capacity)
        settings.frame_bytes = whole_number(
            "a frame's size", math.prod(frame_shape) * dtype.itemsize
        )
        settings.envs = whole_number("envs", envs)
        settings.history = whole_number("history", history)
        settings.n_step = whole_number("n_step", n_step)
        settings.gamma = float(floats("gamma", gamma))
        settings.alpha = float(floats("alpha", alpha))
        settings.members = whole_number("members", members)
        settings.member_probability = float(floats("member_probability", member_probability))
        settings.seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        settings.label = json.dumps({"frame_shape": frame_shape, "dtype": dtype.str, "seed": seed})
        self._adopt(_core.Replay(settings), threads)

    def _adopt(self, core: _core.Replay, threads: int) -> None:
        self._core, self.threads, settings = core, threads, core.settings()
        # A replay saved from C++ may have no label, and then holds plain bytes.
        label = json.loads(settings.label or "{}")
        self.frame_shape, self.dtype = _frame_type(
            label.get("frame_shape", settings.frame_bytes), label.get("dtype", "uint8")
        )
        if math.prod(self.frame_shape) * self.dtype.itemsize != settings.frame_bytes:
            raise ValueError("the frame's shape does not match its size")
        batch_names = tuple(field.name for field in dataclasses.fields(Batch))
        self._arrays = _core.ReplayArrays(core, self.frame_shape, self.dtype, batch_names)
        self.seed: int | None = label.get("seed")
        self.origin: dict[str, Any] = dict(label.get("origin", {}))
        self.capacity, self.envs, self.history = settings.capacity, settings.envs, settings.history
        self.n_step, self.gamma, self.alpha = settings.n_step, settings.gamma, settings.alpha
        self.members, self.member_probability = settings.members, settings.member_probability

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and not name.startswith("_"):
            raise AttributeError(f"{name} is fixed when the replay is made")
        super().__setattr__(name, value)

    @property
    def threads(self) -> int:
        """The most threads that decode a large batch. No other setting can be changed."""
        return self._threads

    @threads.setter
    def threads(self, threads: int) -> None:
        self._threads = whole_number("threads", threads)

    def add(
        self,
        obs: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        env_ids: ArrayLike | None = None,
    ) -> None:
        """Add one step of N environments.

        The N axis and the history axis may be left out where their length is 1.

        Args:
            obs: [N, history, *frame_shape]. If it is not the environment's last `next_obs`, the
                earlier episode ends as truncated.
            action: [N] whole numbers.
            reward: [N] finite numbers, which are stored as float32.
            next_obs: What the step really led to, even if that is an episode's final observation.
                It is a stack like `obs`, or only the new frame, [N, *frame_shape].
            terminated: [N] flags. A termination ends the return with a discount of 0.
            truncated: [N] flags. A truncation ends the return, which then bootstraps.
            env_ids: [N] distinct environments that took the step, or None for all in order.
        """
        if self._arrays.add(obs, action, reward, next_obs, terminated, truncated, env_ids):
            return
        self._arrays.add(
            frames("obs", obs, self.dtype),
            integers("action", action, "biuf"),
            floats("reward", reward),
            frames("next_obs", next_obs, self.dtype),
            flags("terminated", terminated),
            flags("truncated", truncated),
            None if env_ids is None else integers("env_ids", env_ids),
        )

    def sample(
        self,
        batch_size: int,
        beta: float = 0.4,
        *,
        out: Batch[np.ndarray] | None = None,
        member: int = 0,
        details: bool = False,
    ) -> Batch[np.ndarray]:
        """Draw a batch: one transition from each of `batch_size` equal parts of the total priority.

        Args:
            batch_size: The number of transitions.
            beta: The exponent of the importance weights, from 0 to 1.
            out: A batch of contiguous arrays to fill and return, or None for new arrays. Its
                `rewards`, `horizon` and `successor` are filled if they are not None.
            member: The ensemble member whose priorities are used.
            details: Whether to fill `rewards`, `horizon` and `successor` too.

        Raises:
            ValueError: If `sampleable(member)` is 0.
        """
        if type(batch_size) is not int:
            batch_size = whole_number("batch_size", batch_size)
        arrays = self._arrays.sample(batch_size, beta, member, self._threads, details, out)
        return Batch(*arrays) if out is None else out

    def layout(self, batch_size: int, details: bool = False) -> Layout:
        """The shape and dtype of each field that `sample` fills, by name.

        Args:
            batch_size: The number of transitions.
            details: Whether to include `rewards`, `horizon` and `successor`.
        """
        return self._arrays.layout(whole_number("batch_size", batch_size), details)

    def update_priorities(self, keys: ArrayLike, errors: ArrayLike, *, member: int = 0) -> None:
        """Set the priority of each key to its error to the power alpha.

        Args:
            keys: [B] keys from a batch. Those overwritten since they were drawn are skipped.
            errors: [B] finite numbers that are not negative. Each counts as at least 1e-8.
            member: The ensemble member whose priorities are set.
        """
        if not self._arrays.update_priorities(keys, errors, member):
            self._arrays.update_priorities(integers("keys", keys), floats("errors", errors), member)

    def priorities(self, keys: ArrayLike | None = None, *, member: int = 0) -> NDArray[np.float64]:
        """The priorities [B] of transitions, with alpha applied.

        A transition has priority 0 whenever this member cannot draw it.

        Args:
            keys: [B] keys, or None for all of `self.keys`.
            member: The ensemble member whose priorities are read.
        """
        if keys is None:
            held = self.keys
            keys = np.arange(held.start, held.stop)
        return self._core.priorities(integers("keys", keys), member)[()]

    def sampleable(self, member: int = 0) -> int:
        """How many transitions can be drawn now: those with n_step known steps or a known end.

        Args:
            member: The ensemble member whose transitions are counted.
        """
        return self._core.sampleable(member)

    def has_actions_below(self, count: int) -> bool:
        """Whether every action held is from 0 to `count` - 1.

        Args:
            count: The number of actions that the learner can choose from.
        """
        return self._core.has_actions_below(whole_number("count", count))

    def __len__(self) -> int:
        return self._core.size()

    @property
    def keys(self) -> range:
        """The keys of the transitions held, oldest first."""
        added = self._core.added()
        return range(max(0, added - self.capacity), added)

    @property
    def nbytes(self) -> int:
        """The memory in use, which grows with what is held."""
        return self._core.nbytes()

    @property
    def spare_bytes(self) -> int:
        """The part of `nbytes` that awaits frames: up to one page for each environment."""
        return self._core.spare_bytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file.

        Args:
            path: The file to write. An existing one stays until the new one is on disk.
        """
        label = json.loads(self._core.settings().label or "{}")
        label |= {"origin": self.origin} if self.origin or "origin" in label else {}
        self._core.save(path, json.dumps(label))

    @classmethod
    def load(cls, path: str | os.PathLike[str], threads: int = 1) -> "Replay":
        """A replay that continues exactly as the saved one would have.

        Args:
            path: A file that `save` wrote.
            threads: The most threads that decode a large batch.

        Raises:
            SnapshotError: If the file is damaged. It is a kind of ValueError.
            OSError: If the file cannot be read.
        """
        replay, core = cls.__new__(cls), _core.Replay.load(path)
        try:
            replay._adopt(core, 1)
        except (ValueError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
            raise SnapshotError(f"'{path}' does not describe its frames: {error}") from None
        replay.threads = threads
        return replay

    def copy(self) -> "Replay":
        """An independent replay that continues exactly as this one would."""
        duplicate = type(self).__new__(type(self))
        duplicate._adopt(self._core.copy(), self.threads)
        duplicate.origin.clear()
        duplicate.origin.update(self.origin)
        return duplicate

    def __deepcopy__(self, memo: object = None) -> "Replay":
        return self.copy()

    __copy__ = __deepcopy__

    # A pickle holds the replay's file, and so has its version and its checksums.
    def __getstate__(self) -> tuple[bytes, int]:
        with TemporaryDirectory() as folder:
            self.save(path := Path(folder, "replay"))
            return path.read_bytes(), self.threads

    def __setstate__(self, state: tuple[bytes, int]) -> None:
        contents, threads = state
        with TemporaryDirectory() as folder:
            (path := Path(folder, "replay")).write_bytes(contents)
            vars(self).update(vars(Replay.load(path, threads)))

    def __repr__(self) -> str:
        return (
            f"<Replay: {len(self):,} of {self.capacity:,} transitions, {self.envs} environments, "
            f"{self.dtype} stacks of {(self.history, *self.frame_shape)}, {self.nbytes:,} bytes>"
        )


def _frame_type(frame_shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    sides = frame_shape if np.iterable(frame_shape) else [frame_shape]
    shape, dtype = tuple(whole_number("frame_shape", side) for side in sides), np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"dtype is {dtype}; expected a numeric one")
    return shape, dtype
