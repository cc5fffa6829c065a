"""What a kind of environment has to provide."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from rainbowx.envs import readers, spaces
from rainbowx.envs.settings import EnvSettings
from rainbowx.errors import InputError

Arrays = dict[str, np.ndarray]
StepResult = tuple[float, bool, bool, bool]
"""The raw reward, terminated, truncated, and whether a life was lost."""


@dataclass(frozen=True)
class ObservationSpec:
    """What an agent sees and can do, and how that relates to the environment's own spaces.

    Training, evaluation, a loaded policy and an ONNX file all go by this one description.

    Args:
        history: Frames stacked in an observation.
        frame_shape: [H, W] for grey images, [C, H, W] for colour, and [D] for everything else.
        dtype: The dtype of the frames.
        actions: The number of actions. They are numbered from 0.
        image: Whether the frames are images.
        reader: How an observation becomes a frame, or None if it is one already.
        action_space: The action that each number stands for, or None if that is the number.
    """

    history: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    actions: int
    image: bool
    reader: readers.Reader | None = None
    action_space: spaces.ActionSpace | None = None

    def __str__(self) -> str:
        frames = self.reader or f"{self.dtype} frames of {'×'.join(map(str, self.frame_shape))}"
        stacks = f", in stacks of {self.history}" if self.history > 1 else ""
        return f"{frames}{stacks}; actions: {self.action_space or self.actions}"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The least and the greatest value in an image, if they are known."""
        if isinstance(self.reader, readers.ImageReader):
            return self.reader.bounds
        return (0, 255) if self.image and self.dtype == np.uint8 else None

    def frame(self, observation: Any) -> np.ndarray:
        """The frame that training makes of an observation.

        Args:
            observation: One observation, as the environment gives it.
        """
        if self.reader is None:
            raise InputError("This model does not record how its observations became frames.")
        frame = np.empty(self.frame_shape, self.dtype)
        try:
            self.reader.write(observation, frame)
        except spaces.MisfitError as error:
            raise InputError(f"The observation{error}.") from None
        return frame

    def action(self, number: Any) -> Any:
        """The environment's action.

        Args:
            number: An index into the action values, or an array of them for a batch of actions.
        """
        return number if self.action_space is None else self.action_space.decode(number)

    def meaning(self) -> dict[str, Any]:
        """What must be equal for weights or transitions to mean the same in two environments.

        It leaves out what the frames do not show, such as an image's size before it is resized.
        """
        meaning = {name: getattr(self, name) for name in ("history", "actions", "image")}
        meaning |= {"frame_shape": str(self.frame_shape), "dtype": self.dtype.name}
        if isinstance(self.reader, readers.VectorReader):
            meaning["observation_space"] = spaces.outline(self.reader.space)
        if self.action_space is not None:
            meaning["action_space"] = spaces.outline(self.action_space)
        return meaning

    def to_json(self) -> dict[str, Any]:
        """The description as JSON values."""
        return {
            **vars(self),
            "dtype": self.dtype.name,
            "reader": self.reader and readers.to_json(self.reader),
            "action_space": self.action_space and spaces.to_json(self.action_space),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The description that `to_json` gave.

        Args:
            stored: Its JSON values.
        """
        reader, actions = stored.get("reader"), stored.get("action_space")
        return cls(
            stored["history"],
            tuple(stored["frame_shape"]),
            np.dtype(stored["dtype"]),
            stored["actions"],
            stored["image"],
            reader and readers.from_json(reader),
            actions and spaces.from_json(actions),
        )


def require_equal(theirs: Mapping[str, Any], ours: Mapping[str, Any], lead: str) -> None:
    """Refuse, with `lead` and the differences, if a key that both have differs."""
    changes = [
        f"  {name}: {theirs[name]} there, {value} here"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
    if changes:
        raise InputError("\n".join([lead, *changes]))


def damaged_state(part: str) -> InputError:
    """The error for a part of a saved state that no environment could have given."""
    return InputError(f"The environments' saved state is damaged: {part} is wrong.")


class SingleEnv(Protocol):
    """One environment. Its episodes depend only on their seeds and actions."""

    score: float  # The raw return of the episode so far.
    steps: int
    lives: int
    lost: Sequence[str]  # The attributes that the last `restore` may not have brought back.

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

    def remembers_episodes(self, steps: int) -> bool:
        """Whether an episode may depend on earlier ones, by a trial of up to `steps` steps."""

    def render(self) -> np.ndarray | None:
        """An RGB image, uint8 [H, W, 3], or None if the environment cannot draw."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class EnvFactory:
    """Makes copies of an environment whose settings are known to work. It can be pickled."""

    settings: EnvSettings
    spec: ObservationSpec
    frames_per_second: float  # The steps a second that show the environment at its natural pace.
    make: Callable[[int], SingleEnv]  # It takes a seed for whatever the constructor draws.
    time_limit: int | None = None  # The steps at which a Gymnasium wrapper truncates an episode.
