"""The settings of what surrounds the agent: environments, evaluation, logs and checkpoints."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from rainbowx.config.dataclass_fields import fields_of
from rainbowx.config.fields import (
    Argument,
    Count,
    Positive,
    PositiveCount,
    Section,
    Size,
    Unit,
    UnitInterval,
    read_switch,
)
from rainbowx.envs.settings import AtariSettings, GymSettings


class _Env(Section):
    count: Annotated[int, Field(ge=1, le=4096)] = 8
    """Copies of the environment that step side by side."""
    workers: Annotated[int, Field(ge=0, le=4096)] | None = None
    """Processes that step them. With 0 the trainer's process does, and with none the number is
    chosen for you. Results do not depend on it."""

    def _settings_arguments(self, evaluation: bool) -> dict[str, Any]:
        arguments = self.arguments("count", "workers", "eval_kwargs")
        return arguments | {"reward_clip": None} if evaluation else arguments


if TYPE_CHECKING:
    _AtariFields = AtariSettings
    _GymFields = GymSettings
else:
    # A config may leave the game open, and its keyword arguments must be storable as YAML.
    _AtariFields = fields_of(AtariSettings, game=(str | None, None))
    _GymFields = fields_of(GymSettings, kwargs=(dict[str, Argument], {}))


class AtariEnv(_Env, _AtariFields):  # type: ignore[misc]
    """An Atari game."""

    @property
    def name(self) -> str:
        return self.game or ""

    def settings(self, evaluation: bool = False) -> AtariSettings:
        """The settings to train with, or those to evaluate with, which do not clip rewards."""
        return AtariSettings(**self._settings_arguments(evaluation))


class GymEnv(_Env, _GymFields):  # type: ignore[misc]
    """A Gymnasium environment with discrete actions."""

    eval_kwargs: dict[str, Argument] = Field(default_factory=dict)
    """Keyword arguments that are added to `kwargs`, or replace them, in evaluation."""

    @property
    def name(self) -> str:
        return self.id

    def settings(self, evaluation: bool = False) -> GymSettings:
        """The settings to train with, or those to evaluate with, which do not clip rewards."""
        arguments = self._settings_arguments(evaluation)
        if evaluation:
            arguments["kwargs"] |= self.eval_kwargs
        return GymSettings(**arguments)


class Evaluation(Section):
    """Whole episodes in separate environments, during the run and at its end."""

    period: PositiveCount | None = 100_000
    """The time between evaluations. With none, only the end of the run is evaluated."""
    unit: Unit = "steps"
    """What `period` counts."""
    episodes: Size = 10
    """Episodes in each evaluation."""
    epsilon: UnitInterval = 0.001
    """The probability of a random action."""
    noise: bool = False
    """Keep the noisy layers' noise on."""
    max_steps: PositiveCount | None = None
    """Truncate each episode after this many steps, if the environment has not done so before. With
    none, and no time limit, only episodes that seem endless are truncated."""
    states: Annotated[Count, Field(le=1_000_000)] = 500
    """The number of held-out states on which mean Q is logged. A random policy collects them."""
    max_share: Positive | None = None
    """The most steps of evaluation for each step of training. Above that fraction, periodic
    evaluations are skipped."""
    on_interrupt: bool = False
    """Evaluate once more after Ctrl-C."""
    video: bool = False
    """Record a video of one episode of each evaluation, under `videos/`."""


# A limit also makes pydantic check that the text can be encoded.
_Name = Annotated[str, Field(max_length=1024)]


class Wandb(Section):
    """Weights & Biases."""

    project: _Name = Field(default_factory=lambda: os.environ.get("WANDB_PROJECT") or "rainbowx")
    """The project that the run belongs to. `WANDB_PROJECT` changes the default."""
    group: _Name | None = Field(default_factory=lambda: os.environ.get("WANDB_RUN_GROUP") or None)
    """The group that the run belongs to. `WANDB_RUN_GROUP` changes the default."""
    name: _Name | None = Field(default_factory=lambda: os.environ.get("WANDB_NAME") or None)
    """The run's name. With none, it is the folder's name. `WANDB_NAME` changes the default."""


class Log(Section):
    """What is recorded and shown."""

    period: PositiveCount = 1_000
    """The longest time between two rows of training metrics."""
    unit: Unit = "steps"
    """What `period` counts."""
    tensorboard: bool = False
    """Also write TensorBoard events, under `tensorboard/`."""
    wandb: Wandb | None = None
    """Also log to Weights & Biases; `true` takes its defaults."""
    sample_frames: bool = False
    """With each evaluation, send TensorBoard or W&B a few frames before and after augmentation."""
    live: bool = False
    """Show the first environment in a window."""

    @field_validator("wandb", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        value = read_switch(value)
        return ({} if value else None) if isinstance(value, bool) else value


class Checkpoints(Section):
    """When the whole run is saved, besides at its start, at its end and when it is stopped."""

    period_seconds: Positive = 600.0
    """The time from the end of one checkpoint to the start of the next."""
    snapshot_period: PositiveCount | None = None
    """The time between numbered copies of the weights, which are kept under `snapshots/`."""
    unit: Unit = "steps"
    """What `snapshot_period` counts."""


class Initial(Section):
    """What a new run starts from."""

    model: str | None = None
    """A run folder or a model file to take the weights from."""
    replay: str | None = None
    """A run folder or a replay file to take transitions from. They count towards the warm-up."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "" in (self.model, self.replay):
            raise ValueError("a path cannot be empty")
        return self
