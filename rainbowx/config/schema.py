"""The whole config, and the combinations of settings that it refuses."""

import re
from collections.abc import Iterator
from itertools import chain
from math import inf
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator
from pydantic.fields import FieldInfo

from rainbowx.config import agent, run
from rainbowx.config.ensemble import EnsembleSettings
from rainbowx.config.fields import Count, Custom, PositiveCount, Schedule, Section

MAX_THREADS = 1024
AGENT_SECTIONS = (
    "network",
    "returns",
    "bootstrap",
    "replay",
    "learning",
    "optimizer",
    "target",
    "exploration",
    "augmentation",
    "ensemble",
)
"""The keys of a config that say what the agent is. The others describe the run around it."""


def _env_tag(env: Any) -> str:
    gym = "id" in env if isinstance(env, dict) else isinstance(env, run.GymEnv)
    return "gymnasium" if gym else "atari"


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise ValueError("it should be auto, cpu, cuda or cuda:i")
    return name


Env = Annotated[
    Annotated[run.AtariEnv, Tag("atari")] | Annotated[run.GymEnv, Tag("gymnasium")],
    Discriminator(_env_tag),
]


class Config(Section):
    """Every setting of a run."""

    version: Literal[2] = 2
    """The version of this format."""
    seed: Count = 0
    """The seed of all randomness."""
    steps: PositiveCount | None = 50_000_000
    """The budget, in agent steps over all environments."""
    updates: PositiveCount | None = None
    """A budget in updates. The run ends at whichever comes first."""
    device: Annotated[str, AfterValidator(_check_device)] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:i`."""
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    """Torch's threads. With none, the cores are divided between torch and the workers."""
    graphs: bool = True
    """Record acting and the update once and replay them: as CUDA graphs, or as tapes on the CPU."""
    kernels: bool = True
    """`false` runs plain PyTorch on the CPU, without this package's C++ kernels."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """What the update's networks compute in. Weights, losses and acting stay in float32."""
    compile: bool = False
    """Fuse the loss and its gradients with `torch.compile`. It is meant for CUDA."""
    deterministic: bool = False
    """On CUDA, use only kernels that repeat bit for bit. The CPU always does."""
    env: Env = Field(default_factory=run.AtariEnv)
    """An Atari `game`, or a Gymnasium `id`."""
    network: agent.NetworkSettings = Field(default_factory=agent.NetworkSettings)
    returns: agent.Returns = Field(default_factory=agent.CategoricalReturns)
    """How a return is represented."""
    bootstrap: agent.Bootstrap = Field(default_factory=agent.DoubleBootstrap)
    """How the next state is valued."""
    replay: agent.ReplaySettings = Field(default_factory=agent.ReplaySettings)
    learning: agent.LearningSettings = Field(default_factory=agent.LearningSettings)
    optimizer: agent.Optimizer = Field(default_factory=agent.AdamOptimizer)
    """How gradients are applied."""
    target: agent.Target = Field(default_factory=agent.CopiedTarget)
    """How the target network follows the online one."""
    exploration: agent.Exploration = Field(
        default_factory=lambda values: (
            agent.NoiseExploration() if values["network"].noisy else agent.EpsilonExploration()
        )
    )
    """The default is `noise` for a noisy network and `epsilon` for a plain one."""
    augmentation: agent.Augmentations = ()
    """Changes to the images of each batch, in order."""
    ensemble: EnsembleSettings = Field(default_factory=EnsembleSettings)
    evaluation: run.Evaluation = Field(default_factory=run.Evaluation)
    log: run.Log = Field(default_factory=run.Log)
    checkpoint: run.Checkpoints = Field(default_factory=run.Checkpoints)
    initial: run.Initial = Field(default_factory=run.Initial)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if conflicts := [*self._budget_conflicts(), *self._agent_conflicts()]:
            raise ValueError("\n".join(conflicts))
        return self

    def spent(self, steps: int, updates: int) -> float:
        """The fraction of the budget that is spent after this many steps and updates."""
        return max(steps / (self.steps or inf), updates / (self.updates or inf))

    def sections(self) -> Iterator[tuple[str, Section]]:
        """Every section at any depth, with its dotted key."""
        return _walk("", self)

    def budget_schedules(self) -> dict[str, Schedule]:
        """The schedules that span the budget, and so depend on it, by dotted key."""
        schedules = ((key, part) for key, part in self.sections() if isinstance(part, Schedule))
        return {key: each for key, each in schedules if each.end is not None and not each.span}

    def named_code(self) -> list[str]:
        """The import paths in this config: building it runs them."""
        paths = [part.kind for _, part in self.sections() if isinstance(part, Custom)]
        return paths + [self.env.name] * (":" in self.env.name)

    def _budget_conflicts(self) -> Iterator[str]:
        learning, replay = self.learning, self.replay
        if self.steps is None and (self.updates is None or not learning.enabled):
            yield "The run would never end: set steps."
        if (
            learning.enabled
            and not self.initial.replay
            and learning.warmup_steps > (self.steps or inf)
        ):
            yield (
                f"The warm-up (learning.warmup_steps = {learning.warmup_steps:,}) is longer than "
                f"the budget (steps = {self.steps:,}), so nothing would be learned. Raise steps, "
                "lower the warm-up, or add --preset smoke for a quick trial."
            )
        if replay.capacity < (least := self.env.count * (replay.n_step + 1)):
            yield (
                f"replay.capacity = {replay.capacity:,} cannot hold a return of {replay.n_step} "
                f"steps for each of {self.env.count} environments: it needs {least:,} or more."
            )
        for key, part in self.budget_schedules().items():
            if getattr(self, part.unit) is None:
                yield f"{key} spans the budget in {part.unit}, which is not set: give it a span."

    def _agent_conflicts(self) -> Iterator[str]:
        ensemble, returns = self.ensemble, self.returns.kind
        tasks = {task.kind for task in chain.from_iterable(ensemble.tasks)}
        if self.bootstrap.kind == "munchausen" and returns == "categorical":
            yield (
                "bootstrap munchausen averages values over actions, and categorical returns hold "
                "probabilities: set returns.kind to scalar, quantile or implicit-quantile."
            )
        if self.bootstrap.kind == "munchausen" and self.learning.advantage:
            yield "bootstrap munchausen widens the action gaps itself: set learning.advantage=0."
        if self.bootstrap.kind == "double" and self.target.kind == "none":
            yield "bootstrap double needs a target network: without one, use bootstrap.kind=greedy."
        if not self.network.noisy and self.exploration.kind == "noise":
            yield "exploration noise needs network.noisy: without it, use exploration.kind=epsilon."
        if len(ensemble.tasks) > ensemble.members:
            yield (
                f"ensemble.tasks has {len(ensemble.tasks)} entries, one a member, "
                f"but ensemble.members is {ensemble.members}."
            )
        if tasks and ensemble.coupling == "joint":
            yield "Auxiliary tasks belong to members, so ensemble.coupling cannot be joint."
        if ensemble.member_probability < 1 and (
            ensemble.members == 1 or ensemble.coupling == "joint"
        ):
            yield "ensemble.member_probability needs several members, each with its own batches."
        if "discount" in tasks and returns != "categorical":
            yield f"The auxiliary task discount needs categorical returns, not {returns}."
        if "categorical_reward" in tasks and returns == "implicit-quantile":
            yield (
                "The auxiliary task categorical_reward reads the head's hidden layer, which "
                "implicit quantiles compute once for each fraction."
            )
        if "latent_next_state" in tasks and self.network.encoder.kind == "mlp":
            yield "The auxiliary task latent_next_state needs a convolutional encoder."
        if self.log.sample_frames and not (self.log.tensorboard or self.log.wandb):
            yield "log.sample_frames needs log.tensorboard or log.wandb to send them to."

    def image_settings(self) -> Iterator[str]:
        """The settings that make sense only if observations are images."""
        if self.network.encoder.kind in ("nature", "data-efficient", "conv", "impala"):
            yield f"network.encoder {self.network.encoder.kind}"
        yield from (f"augmentation {a.kind}" for a in self.augmentation if ":" not in a.kind)
        for task in {task.kind for task in chain.from_iterable(self.ensemble.tasks)}:
            if task in ("categorical_intensity", "moment_changes"):
                yield f"the auxiliary task {task}"
        if self.log.sample_frames:
            yield "log.sample_frames"


def sections_in(annotation: Any) -> Iterator[type[Section]]:
    """The sections that a field of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def all_fields(
    section: type[Section] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every field of the schema at any depth, with its dotted key."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for inner in sections_in(field.annotation):
            yield from all_fields(inner, f"{prefix}{name}.")


def _walk(key: str, value: Any) -> Iterator[tuple[str, Section]]:
    if isinstance(value, Section):
        yield key, value
        for name, child in value:
            yield from _walk(f"{key}.{name}".lstrip("."), child)
    elif isinstance(value, tuple):
        for index, child in enumerate(value):
            yield from _walk(f"{key}.{index}", child)
