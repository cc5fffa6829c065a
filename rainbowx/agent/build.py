"""From a config to the parts that it describes. This is where every variant is chosen."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from torch import nn

from rainbowx.agent.learner import Learner
from rainbowx.agent.policy import Policy
from rainbowx.config import agent, ensemble
from rainbowx.config.fields import Custom, Section
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import Backend
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError
from rainbowx.learning import augmentation, auxiliary, bootstrap, optimizers, returns
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.decay import Decaying
from rainbowx.learning.objective import Ensemble
from rainbowx.nets import encoders
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from rainbowx.nets.xavier import rescale_to_xavier
from rainbowx.replay import Replay
from rainbowx.system.import_paths import import_object

Kinds = Mapping[str, Callable[..., Any]]

ENCODERS: Kinds = {
    "nature": lambda shape: encoders.conv_encoder(shape, encoders.NATURE),
    "data-efficient": lambda shape: encoders.conv_encoder(shape, encoders.DATA_EFFICIENT),
    "conv": encoders.conv_encoder,
    "impala": encoders.impala_encoder,
    "mlp": encoders.mlp_encoder,
}
RETURNS: Kinds = {
    "scalar": returns.Scalar,
    "categorical": returns.Categorical,
    "quantile": returns.Quantile,
    "implicit-quantile": returns.ImplicitQuantile,
}
BOOTSTRAPS: Kinds = {
    "greedy": bootstrap.Greedy,
    "double": bootstrap.Double,
    "munchausen": bootstrap.Munchausen,
}
OPTIMIZERS: Kinds = {"adam": optimizers.Adam, "rmsprop": optimizers.CenteredRmsProp}
AUGMENTATIONS: Kinds = {"shift": augmentation.Shift, "intensity": augmentation.Intensity}
TASKS: Kinds = {
    "inverse_dynamics": auxiliary.InverseDynamics,
    "categorical_reward": auxiliary.CategoricalReward,
    "categorical_intensity": auxiliary.CategoricalIntensity,
    "moment_changes": auxiliary.MomentChanges,
    "latent_next_state": auxiliary.LatentNextState,
}


def build_policy(config: Config, spec: ObservationSpec) -> Policy:
    """A new network on the CPU, drawn from torch's global generator."""
    settings, kind = config.network, _build(RETURNS, config.returns)
    if not isinstance(kind, returns.Returns):
        raise InputError(f"{config.returns.kind} must give a rainbowx.learning.returns.Returns.")
    if config.learning.normalize and not isinstance(
        config.returns, Custom | agent.CategoricalReturns
    ):
        kind.follow_rewards()
    sigma = settings.sigma if settings.noisy else None
    bytes_image = spec.image and spec.dtype == "uint8"
    network = Network(
        (spec.history, *spec.frame_shape),
        spec.actions,
        lambda shape: _build(ENCODERS, settings.encoder, shape),
        HeadShape(
            settings.hidden, settings.dueling, sigma, settings.layer_norm, settings.output_gain
        ),
        kind.outputs,
        kind.cosines,
        config.ensemble.members,
        settings.input_scale or (1 / 255 if bytes_image else 1),
        settings.centered,
        settings.ranged,
    )
    if settings.init == "xavier":
        rescale_to_xavier(network.head if isinstance(settings.encoder, Custom) else network)
    if isinstance(kind, returns.Categorical):
        # The value stream's bias or, without dueling, every action's.
        bias = network.head.output.get_parameter("0.bias").detach()
        bias.view(-1, kind.outputs).add_(kind.initial_logits())
    return Policy(network, kind, config.kernels, config.graphs)


def replay_arguments(config: Config, spec: ObservationSpec) -> dict[str, Any]:
    """All that says what a replay holds and how it draws, but for its seed."""
    return {
        "capacity": config.replay.capacity,
        "frame_shape": spec.frame_shape,
        "dtype": spec.dtype,
        "envs": config.env.count,
        "history": spec.history,
        "n_step": config.replay.n_step,
        "gamma": config.learning.gamma,
        "alpha": config.replay.alpha,
        "members": 1 if config.ensemble.coupling == "joint" else config.ensemble.members,
        "member_probability": config.ensemble.member_probability,
    }


def build_replay(config: Config, spec: ObservationSpec) -> Replay:
    try:
        return Replay(**replay_arguments(config, spec), seed=derive(config.seed, Stream.REPLAY))
    except (ValueError, MemoryError) as error:
        raise InputError(f"The replay cannot be made: {error}") from None


def build_learner(config: Config, policy: Policy, replay: Replay, backend: Backend) -> Learner:
    """The auxiliary tasks' weights are drawn from torch's global generator."""
    tasks = [_member_tasks(config, policy, tasks) for tasks in config.ensemble.tasks]
    return Learner(
        policy.network,
        policy.returns,
        replay,
        batch_size=config.learning.batch_size,
        bootstrap=_bootstrap(config),
        optimizer=_optimizer(config, policy.network),
        ensemble=Ensemble(config.ensemble.coupling, tasks, config.ensemble.aggregate),
        augmentations=[_build(AUGMENTATIONS, section) for section in config.augmentation],
        target_network=_target_differs(config),
        lag=config.learning.lag,
        priority_offset=config.replay.priority_offset,
        device=backend,
        kernels=config.kernels,
        precision=config.precision,
        compile=config.compile,
        seed=derive(config.seed, Stream.LEARNER),
    )


def _bootstrap(config: Config) -> bootstrap.Bootstrap:
    rule, alpha = _build(BOOTSTRAPS, config.bootstrap), config.learning.advantage
    return AdvantageLearning(rule, alpha) if alpha else rule


def _optimizer(config: Config, network: Network) -> optimizers.Optimizer | Decaying:
    settings = config.optimizer
    arguments = settings.arguments("learning_rate", "weight_decay", "sigma_decay")
    plain = OPTIMIZERS[settings.kind](**arguments)
    decays = settings.weight_decay, settings.sigma_decay
    return Decaying(plain, network, *decays) if any(decays) else plain


def _target_differs(config: Config) -> bool:
    """A target that is copied after every update is the online network."""
    target = config.target
    if isinstance(target, agent.CopiedTarget):
        return (target.period, target.unit) != (1, "updates")
    return target.kind != "none"


def _member_tasks(
    config: Config, policy: Policy, sections: tuple[ensemble.Task, ...]
) -> dict[str, nn.Module]:
    tasks: dict[str, nn.Module] = {}
    for section in sections:
        name = section.kind.rpartition(":")[2]
        if name in tasks:
            name += f"_{len(tasks)}"
        if isinstance(section, ensemble.DiscountTask):
            support = _support(policy.returns, section)
            tasks[name] = auxiliary.OtherDiscount(policy.network, section.gamma, support)
        else:
            tasks[name] = _build(TASKS, section, policy.network)
    return tasks


def _support(main: returns.Returns, task: ensemble.DiscountTask) -> returns.Categorical:
    assert isinstance(main, returns.Categorical)
    reach = round(0.1 / (1 - task.gamma), 3)
    if task.scale_support:
        return returns.Categorical(main.outputs, -reach, reach)
    if main.unit is not None:
        return main  # It then moves with the agent's support.
    return returns.Categorical(main.outputs, main.v_min, main.v_max, spacing=main.spacing)


def _build(kinds: Kinds, section: Section, *leading: Any) -> Any:
    kind = section.kind  # type: ignore[attr-defined]
    factory, arguments = kinds.get(kind) or import_object(kind), section.arguments()
    try:
        signature(factory).bind(*leading, **arguments)
    except TypeError as error:
        raise InputError(f"{kind} cannot be built from its settings: {error}.") from None
    return factory(*leading, **arguments)
