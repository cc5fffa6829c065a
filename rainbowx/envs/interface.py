"""What a kind of environment has to provide."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from rainbowx.envs.settings import EnvSettings

Arrays = dict[str, np.ndarray]
StepResult = tuple[float, bool, bool, bool]
"""The raw reward, terminated, truncated, and whether a life was lost."""


@dataclass(frozen=True)
class ObservationSpec:
    """What an agent sees and can do.

    Args:
        history: Frames stacked in an observation.
        frame_shape: [H, W] for grey images, [C, H, W] for colour, and [D] for everything else.
        dtype: The dtype of the frames.
        actions: The number of actions. They are numbered from 0.
        image: Whether the frames are images.
    """

    history: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    actions: int
    image: bool


class SingleEnv(Protocol):
    """One environment. Its episodes depend only on their seeds and actions."""

    score: float  # The raw return of the episode so far.
    steps: int
    lives: int

    def reset(self, seed: int, frame: np.ndarray) -> None:
        """Start an episode, and write its first frame."""

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[StepResult]:
        """Step each environment, and write its next frame."""

    def clear(self) -> None:
        """Make the next episode independent of the earlier ones."""

    def state(self) -> Arrays:
        """What `restore` needs. Taking it changes nothing."""

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        """Go back to a state. If that fails, return False; the episode must then be reset."""

    def render(self) -> np.ndarray | None:
        """An RGB image, uint8 [H, W, 3], or None if the environment cannot draw."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class EnvFactory:
    """Makes copies of an environment whose settings are known to work. It can be pickled."""

    settings: EnvSettings
    spec: ObservationSpec
    frames_per_second: float  # The steps a second that show the environment at its natural pace.
    make: Callable[[], SingleEnv]
