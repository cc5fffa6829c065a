"""The settings of what surrounds the agent: environments, evaluation, logs and checkpoints."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from rainbowx.config.fields import Count, Positive, PositiveCount, Section, Share, Size, Unit
from rainbowx.envs.atari.games import resolve_game
from rainbowx.envs.settings import AtariSettings, GymSettings

FrameSize = Annotated[
    tuple[Size, Size], BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size)
]


class _Env(Section):
    count: Annotated[int, Field(ge=1, le=4096)] = 8
    """Copies that step side by side."""
    workers: Annotated[int, Field(ge=0, le=4096)] | None = None
    """Processes that step them: 0 is the trainer's own, and none chooses. Results are the same."""
    reward_clip: Positive | Literal["sign"] | None = None
    """A bound on the size of the rewards that are learned from, or their sign."""

    def _settings(self, evaluation: bool, *without: str) -> dict[str, Any]:
        """Scores are raw, so evaluation does not clip."""
        return self.arguments("count", "workers", *without, *["reward_clip"] * evaluation)


class AtariEnv(_Env):
    """An Atari game."""

    game: str | None = None
    """As `rainbowx games` lists them, or in another usual spelling."""
    frame_skip: Size = 4
    """Emulator frames a step."""
    history: Size = 4
    """Frames in an observation."""
    size: FrameSize = (84, 84)
    """[height, width] of a frame."""
    noop_max: Count = 30
    """A game starts with 1 to this many frames of no-op."""
    sticky: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The chance, at each frame, that the last action is held."""
    life_terminal: bool = False
    """A lost life ends the return in training. Scores are always for whole games."""
    fire_on_reset: bool = False
    """A game starts with a step of FIRE."""
    max_frames: PositiveCount | None = 108_000
    """Frames after which a game is truncated."""
    full_action_set: bool = False
    """All 18 actions, in place of the game's own."""
    mode: Count | None = None
    """The game's variant."""
    difficulty: Count | None = None
    """The game's difficulty."""

    @field_validator("game")
    @classmethod
    def _resolve(cls, game: str | None) -> str | None:
        return None if game is None else resolve_game(game)

    @property
    def name(self) -> str:
        return self.game or ""

    def settings(self, evaluation: bool = False) -> AtariSettings:
        return AtariSettings(**self._settings(evaluation))


class GymEnv(_Env):
    """A Gymnasium environment with discrete actions."""

    id: str
    """Its id, `module:function`, or Gymnasium's `module:Id`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Its keyword arguments."""
    eval_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Laid over `kwargs` in evaluation."""
    history: Size = 1
    """Frames in an observation."""
    size: FrameSize | None = None
    """[height, width] to resize images to."""
    grey: bool = False
    """Make colour images grey."""
    max_steps: PositiveCount | None = None
    """Steps after which an episode is truncated, in place of the registered limit."""

    @property
    def name(self) -> str:
        return self.id

    def settings(self, evaluation: bool = False) -> GymSettings:
        kwargs = self.kwargs | self.eval_kwargs if evaluation else self.kwargs
        return GymSettings(kwargs=kwargs, **self._settings(evaluation, "kwargs", "eval_kwargs"))


class Evaluation(Section):
    """Whole games in environments of their own, during the run and at its end."""

    period: PositiveCount | None = 100_000
    """Between evaluations; none leaves only the last."""
    unit: Unit = "steps"
    """What `period` counts."""
    episodes: Size = 10
    """Games in each."""
    epsilon: Share = 0.001
    """The chance of a random action."""
    noise: bool = False
    """Keep the noisy layers' noise on."""
    max_steps: PositiveCount | None = None
    """Cut each game off after this many steps, below the environment's own limit."""
    states: Count = 500
    """States of a random policy, fixed for the run, on which mean Q is logged."""
    max_share: Positive | None = None
    """Skip a periodic evaluation while evaluation has taken more than this many steps for each
    step of training."""
    on_interrupt: bool = False
    """Evaluate once more after Ctrl-C."""
    video: bool = False
    """Record a game of each evaluation under `videos/`."""


class Wandb(Section):
    """Weights & Biases."""

    project: str = "rainbowx"
    """The project."""
    group: str | None = None
    """The group."""
    name: str | None = None
    """The run's name; none is the folder's."""


class Log(Section):
    """What is recorded and shown."""

    period: PositiveCount = 1_000
    """The longest gap between `train` rows."""
    unit: Unit = "steps"
    """What `period` counts."""
    tensorboard: bool = False
    """Also write TensorBoard events, under `tensorboard/`."""
    wandb: Wandb | None = None
    """Also log to Weights & Biases; `true` takes its defaults."""
    sample_frames: bool = False
    """With each evaluation, send those two a few frames before and after augmentation."""
    live: bool = False
    """Show the first environment in a window."""

    @field_validator("wandb", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value


class Checkpoint(Section):
    """When the whole run is saved. It always is at its start, its end, and on SIGINT or SIGTERM."""

    period_seconds: Positive = 600.0
    """The longest time between checkpoints."""
    snapshot_period: PositiveCount | None = None
    """Between numbered copies of the weights, under `snapshots/`."""
    unit: Unit = "steps"
    """What `snapshot_period` counts."""


class Initial(Section):
    """What a new run starts from."""

    model: str | None = None
    """A run folder or a model file whose weights it takes."""
    replay: str | None = None
    """A run folder or a replay file whose transitions it takes. They count towards the warm-up."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "" in (self.model, self.replay):
            raise ValueError("a path cannot be empty")
        return self
