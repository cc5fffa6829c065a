"""What the two kinds of environment have in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

Arrays = dict[str, np.ndarray]
Outcome = tuple[float, bool, bool, bool]  # The raw reward, terminated, truncated, a life lost.


@dataclass(frozen=True)
class ObservationSpec:
    """What an agent sees and can do.

    Attributes:
        history: Frames in an observation.
        frame_shape: [H, W] for grey images, [C, H, W] for colour, and [D] for everything else.
        dtype: Of the frames.
        actions: They are numbered from 0.
        image: Whether the frames are images.
    """

    history: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    actions: int
    image: bool


class Env(Protocol):
    """One environment. Episodes depend only on their seeds and actions."""

    score: float  # The raw return of the episode so far.
    steps: int
    lives: int

    def reset(self, seed: int, frame: np.ndarray) -> None:
        """Start an episode, and write its first frame."""

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[Outcome]:
        """Step each environment, and write its next frame."""

    def forget(self) -> None:
        """Make the next episode independent of the earlier ones."""

    def state(self) -> Arrays:
        """What `restore` needs. Taking it changes nothing."""

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        """Go back to a state. If that fails, return False; the episode must then be reset."""

    def render(self) -> np.ndarray | None:
        """uint8 [H, W, 3], or None if it cannot draw."""

    def close(self) -> None: ...


class Recipe(Protocol):
    """A description of an environment that has been checked, and can be sent to a worker."""

    @property
    def spec(self) -> ObservationSpec: ...

    @property
    def frames_per_second(self) -> float:
        """Steps a second that show the environment at its natural pace."""

    def make(self) -> Env: ...
