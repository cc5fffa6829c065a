"""The settings of an ensemble and its auxiliary tasks."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rainbowx._core import MAX_MEMBERS
from rainbowx.config.fields import Custom, Positive, Section, Size, Slot

Coupling = Literal["own", "shared", "joint"]


class InverseDynamicsTask(Section):
    """Names the action from the encodings before and after it. Short name: `id`."""

    kind: Literal["inverse_dynamics"] = "inverse_dynamics"


class RewardTask(Section):
    """Predicts the next reward as a histogram on [−1, 1]. Short name: `cr`."""

    kind: Literal["categorical_reward"] = "categorical_reward"
    atoms: Size = 3
    """The number of bins."""
    sigma: Positive | None = 0.1
    """The spread of the target; none is half a bin."""


class IntensityTask(Section):
    """Predicts how far the mean frame moves. Short names: `ci`, and `ci-l` with `linear`."""

    kind: Literal["categorical_intensity"] = "categorical_intensity"
    atoms: Size = 85
    """The number of bins."""
    sigma: Positive | None = None
    """The spread of the target; none is half a bin."""
    linear: bool = False
    """One layer in place of two."""


class MomentTask(Section):
    """Predicts the change in the image's first moment. Short name: `mc`."""

    kind: Literal["moment_changes"] = "moment_changes"


class LatentTask(Section):
    """Predicts the next feature map. Short name: `lns`."""

    kind: Literal["latent_next_state"] = "latent_next_state"


class DiscountTask(Section):
    """Learns the return under another discount. Short name: `dsc-0.9`."""

    kind: Literal["discount"] = "discount"
    gamma: Annotated[float, Field(ge=0, lt=1)]
    """That discount."""
    scale_support: bool = False
    """Use the support ±0.1 / (1 − gamma), in place of the agent's."""


_SHORT_NAMES: dict[str, Any] = {
    "id": "inverse_dynamics",
    "cr": "categorical_reward",
    "ci": "categorical_intensity",
    "ci-l": {"kind": "categorical_intensity", "linear": True},
    "mc": "moment_changes",
    "lns": "latent_next_state",
}


def _spell_out(task: Any) -> Any:
    if not isinstance(task, str):
        return task
    if match := re.fullmatch(r"(?:dsc|discount)-(.+)", task.strip()):
        return {"kind": "discount", "gamma": match[1]}
    return _SHORT_NAMES.get(task.strip(), task.strip())


def _member_tasks(entry: Any) -> Any:
    if entry in (None, "none"):
        return []
    if isinstance(entry, str):
        entry = entry.split("+")
    return [_spell_out(task) for task in entry] if isinstance(entry, list | tuple) else [entry]


Task = (
    InverseDynamicsTask
    | RewardTask
    | IntensityTask
    | MomentTask
    | LatentTask
    | DiscountTask
    | Custom
)
MemberTasks = Annotated[tuple[Annotated[Task, Slot()], ...], BeforeValidator(_member_tasks)]


class EnsembleSettings(Section):
    """Whole networks that act together, by the mean of their values."""

    members: Annotated[int, Field(ge=1, le=MAX_MEMBERS)] = 1
    """1 is the ordinary agent."""
    coupling: Coupling = "shared"
    """Each member fits its own target, or the average of all the targets, on its own batch; or
    the members' average is fitted, on one batch."""
    member_probability: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The chance that a member may train on a given transition."""
    tasks: tuple[MemberTasks, ...] = ()
    """Auxiliary tasks, one entry a member: `none`, names joined by `+`, or a list of tasks."""
    aggregate: Literal["sum", "mean"] = "sum"
    """How a member's task losses are combined."""
