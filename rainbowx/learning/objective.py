"""One update, from top to bottom: fit Z(s, a) to ``shift + scale * Z(s′)``, and take a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from rainbowx.config import ensemble as settings
from rainbowx.config.agent import Precision
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.bootstrap import Bootstrap, Munchausen
from rainbowx.learning.decay import Decaying
from rainbowx.learning.member import Member
from rainbowx.learning.optimizers import Optimizer
from rainbowx.learning.passes import Passes
from rainbowx.learning.returns import Categorical, Returns, pick
from rainbowx.learning.target_network import frozen_copy
from rainbowx.nets.network import Network
from rainbowx.replay import Batch

_DEFAULT = settings.EnsembleSettings.model_construct()


@dataclass(frozen=True)
class Ensemble:
    """How the members of a network learn together (Maulana and Lee 2021)."""

    coupling: settings.Coupling = _DEFAULT.coupling
    """Each member fits its "own" target, or the "shared" average of all their targets; or, if it is
    "joint", the members' average is fitted."""
    tasks: Sequence[Mapping[str, nn.Module]] = ()
    """Auxiliary tasks by name, for each of the first members."""
    aggregate: Literal["sum", "mean"] = _DEFAULT.aggregate
    """How a member's task losses are combined."""


class Losses(NamedTuple):
    """What the objective makes of a batch."""

    loss: Tensor
    """The scalar to minimise."""
    errors: Tensor
    """[N, B], for the replay's priorities."""
    metrics: dict[str, Tensor]
    """Scalars to log."""


class Objective(nn.Module):
    """The online and target models, and the loss that joins them.

    Args:
        network: The online network.
        returns: How a return is represented.
        bootstrap: How the next state is valued.
        ensemble: How the network's members learn together.
        augmentations: Applied to the observations of each batch, in order.
        target_network: If false, the online network values the next state too.
    """

    def __init__(
        self,
        network: Network,
        returns: Returns,
        bootstrap: Bootstrap,
        ensemble: Ensemble = Ensemble(),
        augmentations: Sequence[Augmentation] = (),
        target_network: bool = True,
    ) -> None:
        super().__init__()
        _check_parts(network, returns, bootstrap, ensemble)
        self.returns, self.bootstrap, self.augmentations = returns, bootstrap, augmentations
        self.coupling, self.aggregate = ensemble.coupling, ensemble.aggregate
        self.task_names = [list(tasks) for tasks in ensemble.tasks]
        self.batches = 1 if ensemble.coupling == "joint" else network.members
        self.online = Model(network, [task for tasks in ensemble.tasks for task in tasks.values()])
        self.target = frozen_copy(self.online) if target_network else self.online

    def forward(self, batch: Batch[Tensor], generator: torch.Generator) -> Losses:
        """The loss, the errors and the metrics of a batch.

        Args:
            batch: Tensors that lead with [N, B].
            generator: The source of noise, augmentation and quantile fractions.
        """
        returns, networks = self.returns, (self.online.network, self.target.network)
        passes = Passes(*networks, returns, self.coupling, self.augmentations, batch, generator)
        with torch.no_grad():
            target = self.bootstrap(passes)

        taken = pick(passes.prediction.raw, batch.action)
        if self.coupling == "joint":
            taken = returns.pool(taken)
        losses, errors = returns.loss(taken, target, passes.prediction.fractions)
        # The weights correct the bias of prioritized sampling (Schaul et al. 2016).
        weighted = batch.weight * losses
        member_losses = weighted.mean(1) if len(weighted) > 1 else None
        loss = weighted.mean() if member_losses is None else member_losses.sum()

        decoded = returns.decode(taken.detach())
        metrics = {"q": returns.mean(decoded).mean(), **returns.diagnostics(decoded)}
        if member_losses is not None:
            metrics |= {f"loss_member_{m}": value for m, value in enumerate(member_losses.detach())}

        tasks = iter(self.online.tasks)
        target_copies = dict(zip(self.online.tasks, self.target.tasks, strict=True))
        for index, names in enumerate(self.task_names):
            if names:
                member = Member(passes, index, target_copies)
                task_losses = {f"loss_{name}_{index}": next(tasks)(member) for name in names}
                weight = 1 / len(names) if self.aggregate == "mean" else 1
                loss = loss + weight * torch.stack(list(task_losses.values())).sum()
                metrics |= task_losses
        return Losses(loss, errors.detach(), metrics)


@dataclass
class Update:
    """One gradient step. Its inputs are tensors that the caller refills before each call."""

    objective: Objective
    """Gives the loss."""
    optimizer: Optimizer | Decaying
    """Takes the step."""
    batch: Batch[Tensor]
    """The transitions to learn from."""
    learning_rate: Tensor
    """A scalar."""
    generator: torch.Generator
    """The source of all randomness."""
    precision: Precision
    """What the networks compute in."""
    metric_names: list[str] = field(default_factory=list)
    """The names of the metrics that the latest call gave."""

    def prepare(self) -> None:
        """Take account of any change to the model, such as a frozen or a replaced layer."""
        self.objective.online.network.encoders.eval()
        self.optimizer.follow(list(self.objective.online.parameters()))

    @torch.enable_grad()
    def __call__(self) -> Tensor:
        losses = self.losses()
        grad_norm = self.optimizer.minimize(losses.loss, self.learning_rate)
        return self.result(losses, grad_norm)

    def losses(self) -> Losses:
        """The objective on the batch, in the update's precision."""
        if self.precision == "float32":
            return self.objective(self.batch, self.generator)
        # Autocast's cache of converted weights would not follow the optimiser's steps.
        with torch.autocast(self.learning_rate.device.type, torch.bfloat16, cache_enabled=False):
            return self.objective(self.batch, self.generator)

    @torch.no_grad()
    def result(self, losses: Losses, grad_norm: Tensor) -> Tensor:
        """One vector, which reaches the host in one copy: the errors, then the metrics.

        Args:
            losses: What the objective gave.
            grad_norm: What the optimiser gave.
        """
        metrics = {"loss": losses.loss, "grad_norm": grad_norm, **losses.metrics}
        if self.metric_names != list(metrics):
            self.metric_names = list(metrics)
        return torch.cat([tensor.reshape(-1) for tensor in (losses.errors, *metrics.values())])


class Model(nn.Module):
    """Everything that is learned.

    Args:
        network: The Q-network.
        tasks: The auxiliary tasks of all its members, in order.
    """

    def __init__(self, network: Network, tasks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.tasks = network, nn.ModuleList(tasks)


def _check_parts(
    network: Network, returns: Returns, bootstrap: Bootstrap, ensemble: Ensemble
) -> None:
    """Most of these mismatches would broadcast, and so train on nonsense without an error."""
    takes_fractions = network.head.embedding is not None
    if (network.head.outputs, takes_fractions) != (returns.outputs, returns.cosines is not None):
        raise ValueError(
            f"{type(returns).__name__} returns need a network that is built with "
            f"outputs={returns.outputs} and cosines={returns.cosines}."
        )
    while isinstance(bootstrap, AdvantageLearning):
        bootstrap = bootstrap.rule
    if isinstance(bootstrap, Munchausen) and isinstance(returns, Categorical):
        raise ValueError("Munchausen averages values, and Categorical returns hold probabilities.")
    known = ensemble.coupling in get_args(settings.Coupling)
    if not known or ensemble.aggregate not in ("sum", "mean"):
        raise ValueError(
            f"An ensemble's coupling is own, shared or joint, and its aggregate is sum or mean; "
            f"not {ensemble.coupling!r} and {ensemble.aggregate!r}."
        )
    if len(ensemble.tasks) > network.members:
        raise ValueError(
            f"There are tasks for {len(ensemble.tasks)} members; the network has {network.members}."
        )
    if any(ensemble.tasks) and ensemble.coupling == "joint":
        raise ValueError("Auxiliary tasks belong to members, so they need a loss for each.")
