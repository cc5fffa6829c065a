"""The settings that say what the agent is and how it learns."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rainbowx.config.fields import (
    Count,
    Custom,
    NonNegative,
    NonPositive,
    Positive,
    PositiveCount,
    Schedule,
    Section,
    Size,
    Slot,
    Unit,
    UnitInterval,
    at_most_one,
    constant,
    read_switch,
)

Dueling = Literal["none", "separate", "shared"]
Priority = Literal["error", "loss"]
ClipScope = Literal["global", "tensor"]
Precision = Literal["float32", "bfloat16"]
ReturnBound = Annotated[float, Field(ge=-1e15, le=1e15)]
DecayRate = Annotated[float, Field(ge=0, lt=1)]


class NatureEncoder(Section):
    """The three convolutions of Mnih et al. 2015."""

    kind: Literal["nature"] = "nature"


class DataEfficientEncoder(Section):
    """The two convolutions of van Hasselt et al. 2019."""

    kind: Literal["data-efficient"] = "data-efficient"


class ConvolutionalEncoder(Section):
    """Any unpadded convolutions with ReLU."""

    kind: Literal["conv"] = "conv"
    layers: Annotated[tuple[tuple[Size, Size, Size], ...], Field(min_length=1)]
    """[channels, kernel, stride] for each."""


class ImpalaEncoder(Section):
    """The residual network of Espeholt et al. 2018."""

    kind: Literal["impala"] = "impala"
    width: Size = 2
    """Multiplies the channels, which are 16, 32 and 32."""
    spectral: bool = True
    """Spectral norm on the convolutions inside residual units."""
    pool: Size | None = 6
    """The side that the last map is max-pooled to."""


class MlpEncoder(Section):
    """Dense layers with ReLU. The head's hidden layer comes after them."""

    kind: Literal["mlp"] = "mlp"
    layers: tuple[Size, ...] = (128,)
    """Their widths."""


class NetworkSettings(Section):
    """The network."""

    encoder: Annotated[
        NatureEncoder
        | DataEfficientEncoder
        | ConvolutionalEncoder
        | ImpalaEncoder
        | MlpEncoder
        | Custom,
        Slot(),
    ] = Field(default_factory=NatureEncoder)
    """From observations to features."""
    hidden: Size = 512
    """The width of the head's hidden layer."""
    dueling: Dueling = "separate"
    """Value and advantage each have a hidden layer, or share one. `true` is `separate`."""
    noisy: bool = True
    """Factorised noise in every layer of the head."""
    sigma: NonNegative = 0.1
    """σ₀ of the noisy layers."""
    layer_norm: bool = False
    """LayerNorm before the hidden layer's ReLU."""
    init: Literal["fan_in", "xavier"] = "fan_in"
    """`fan_in` draws weights and biases within ±1/√inputs. `xavier` draws weights within
    ±√(6 / (inputs + outputs)), with zero biases. An encoder of your own keeps its weights."""
    output_gain: Positive = 1.0
    """Scales the output layers' initial weights."""
    input_scale: Positive | None = None
    """Multiplies observations. By default it is 1/255 for uint8 images, and 1 otherwise."""
    centered: bool = False
    """Subtract the warm-up's mean observation from every input. It is saved with the model."""
    ranged: bool = False
    """Scale each element of the input, so that the values seen in the warm-up span 2."""

    @field_validator("dueling", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        if (value := read_switch(value)) is None or isinstance(value, bool):
            return "separate" if value else "none"
        return value


class ScalarReturns(Section):
    """One expected value."""

    kind: Literal["scalar"] = "scalar"
    loss: Literal["huber", "squared"] = "huber"
    """Huber's threshold is 1."""
    priority: Priority = "error"
    """The absolute TD error, or the loss."""


class CategoricalReturns(Section):
    """Probabilities on a support of returns (C51)."""

    kind: Literal["categorical"] = "categorical"
    atoms: Annotated[int, Field(ge=2, le=1024)] = 51
    """Points of the support."""
    v_min: ReturnBound | None = None
    """The lowest return. By default it follows the returns that training sees."""
    v_max: ReturnBound | None = None
    """The highest return, which follows them too by default."""
    spacing: Literal["even", "log"] = "even"
    """`log` spaces the atoms evenly in sign(z)·ln(1 + |z|), and starts with the mass near 0."""
    priority: Literal["loss", "kl"] = "loss"
    """The cross-entropy, or the KL divergence."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise ValueError("v_min must be below v_max")
        return self


class _QuantileLoss(Section):
    kappa: NonNegative = 1.0
    """The threshold of the quantile Huber loss."""
    priority: Priority = "loss"
    """The loss, or the absolute errors summed over predictions and averaged over targets."""


class QuantileReturns(_QuantileLoss):
    """Values at fixed fractions (QR-DQN)."""

    kind: Literal["quantile"] = "quantile"
    quantiles: Annotated[int, Field(ge=1, le=1024)] = 201
    """The number of quantiles."""


class ImplicitReturns(_QuantileLoss):
    """Values at drawn fractions (IQN)."""

    kind: Literal["implicit-quantile"] = "implicit-quantile"
    samples: Size = 64
    """Fractions that are fitted (N)."""
    target_samples: Size = 64
    """Fractions of the target (N′)."""
    policy_samples: Size = 64
    """Fractions that choose an action (K)."""
    cosines: Size = 64
    """The size of a fraction's embedding."""


class GreedyBootstrap(Section):
    """The target network chooses the next action and values it."""

    kind: Literal["greedy"] = "greedy"


class DoubleBootstrap(Section):
    """The online network chooses, and the target network values."""

    kind: Literal["double"] = "double"


class MunchausenBootstrap(Section):
    """A soft next value, and the log-policy added to the reward."""

    kind: Literal["munchausen"] = "munchausen"
    tau: Positive = 0.03
    """The policy's temperature."""
    alpha: UnitInterval = 0.9
    """Scales the bonus."""
    floor: NonPositive = -1.0
    """The lower bound that tau × log-policy is clipped to."""
    bonus_from: Literal["target", "online"] = "target"
    """The network whose policy gives the bonus."""


class ReplaySettings(Section):
    """The replay."""

    capacity: PositiveCount = 1_000_000
    """Transitions, over all environments."""
    n_step: Size = 3
    """Steps in a return."""
    alpha: UnitInterval = 0.5
    """The priority exponent; 0 is uniform."""
    beta: Schedule = Field(default_factory=lambda: Schedule(start=0.4, end=1.0))
    """The importance exponent."""
    priority_offset: NonNegative = 0.0
    """Added to an error before the exponent."""
    _check_beta = at_most_one("beta")


class LearningSettings(Section):
    """What updates aim at, and when they are made."""

    enabled: bool = True
    """If false, nothing is stored or learned, which gives a baseline."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.99
    """The discount."""
    normalize: bool = False
    """Learn scalar and quantile returns in units of a typical reward, so that the rewards' scale
    does not matter. It is on for every shipped agent on a Gymnasium environment."""
    advantage: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """α of advantage learning: the target is lowered by α times the action gap."""
    batch_size: Size = 32
    """Transitions in an update, for each member."""
    warmup_steps: Count = 20_000
    """Steps before the first update. They count towards the budget."""
    steps_per_update: Annotated[float, Field(ge=1e-3)] | Literal["episode"] = 4.0
    """The replay ratio, whatever the number of environments: 0.25 is four updates a step,
    and `episode` is one after each episode."""
    lag: Annotated[int, Field(ge=0, le=64)] = 1
    """Updates by which priorities return late. Above 0, environments step during the updates;
    0 is the textbook loop."""


class _Optimizer(Section):
    learning_rate: Schedule = constant(6.25e-5)
    """The step size."""
    clip: Positive | None = 10.0
    """The largest L2 norm of the gradient."""
    clip_scope: ClipScope = "global"
    """Whether that is the norm of all tensors together, or of each."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, as in AdamW. It leaves out biases and norms."""
    sigma_decay: NonNegative = 0.0
    """The same for the noisy layers' σ."""


class AdamOptimizer(_Optimizer):
    """Adam."""

    kind: Literal["adam"] = "adam"
    eps: Positive = 1.5e-4
    """Added to the root of the second moment."""
    betas: tuple[DecayRate, DecayRate] = (0.9, 0.999)
    """The moments' decay rates."""


class RmsPropOptimizer(_Optimizer):
    """Centred RMSProp."""

    kind: Literal["rmsprop"] = "rmsprop"
    eps: Positive = 0.01 / 32**2
    """Added to the variance, inside the root."""
    decay: DecayRate = 0.95
    """The moments' decay rate."""


class CopiedTarget(Section):
    """The online weights are copied."""

    kind: Literal["copy"] = "copy"
    period: PositiveCount = 8_000
    """The time between copies."""
    unit: Unit = "steps"
    """What `period` counts."""


class PolyakTarget(Section):
    """The target moves towards the online weights."""

    kind: Literal["polyak"] = "polyak"
    rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The weight of the online network in each move."""
    period: PositiveCount = 1
    """The time between moves."""
    unit: Unit = "updates"
    """What `period` counts."""


class NoTarget(Section):
    """The online network values the next state."""

    kind: Literal["none"] = "none"


class _Exploration(Section):
    random_warmup: bool = False
    """Act uniformly at random during the warm-up."""


class NoiseExploration(_Exploration):
    """Greedy under the noisy layers' noise."""

    kind: Literal["noise"] = "noise"


class EpsilonExploration(_Exploration):
    """ε-greedy, on top of any noise."""

    kind: Literal["epsilon"] = "epsilon"
    epsilon: Schedule = Field(default_factory=lambda: Schedule(start=1, end=0.01, span=250_000))
    """The chance of a random action."""
    _check_epsilon = at_most_one("epsilon")


class SoftmaxExploration(_Exploration):
    """A draw from the softmax of the values, on top of any noise."""

    kind: Literal["softmax"] = "softmax"
    temperature: Schedule = constant(1.0)
    """Divides the values."""


class GreedyExploration(_Exploration):
    """No exploration: greedy, without noise."""

    kind: Literal["greedy"] = "greedy"


class ShiftAugmentation(Section):
    """A random shift, repeating the edges."""

    kind: Literal["shift"] = "shift"
    pixels: Annotated[int, Field(ge=1, le=256)] = 4
    """The largest shift in each direction."""


class IntensityAugmentation(Section):
    """A random gain."""

    kind: Literal["intensity"] = "intensity"
    scale: Positive = 0.05
    """Its standard deviation, before it is cut off at twice that."""


def _listed(value: Any) -> Any:
    return [] if value in (None, "none") else [value] if isinstance(value, str | dict) else value


Returns = Annotated[
    ScalarReturns | CategoricalReturns | QuantileReturns | ImplicitReturns | Custom, Slot()
]
Bootstrap = Annotated[GreedyBootstrap | DoubleBootstrap | MunchausenBootstrap | Custom, Slot()]
Optimizer = Annotated[AdamOptimizer | RmsPropOptimizer, Slot()]
Target = Annotated[CopiedTarget | PolyakTarget | NoTarget, Slot()]
Exploration = Annotated[
    NoiseExploration | EpsilonExploration | SoftmaxExploration | GreedyExploration, Slot()
]
Augmentations = Annotated[
    tuple[Annotated[ShiftAugmentation | IntensityAugmentation | Custom, Slot()], ...],
    BeforeValidator(_listed),
]
