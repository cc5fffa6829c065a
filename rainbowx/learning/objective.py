"""The loss of an update: fit Z(s, a) to ``shift + scale * Z(s′)``, plus any auxiliary tasks."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.bootstrap import Bootstrap, Munchausen
from rainbowx.learning.member import Member
from rainbowx.learning.passes import Coupling, Passes, Transitions
from rainbowx.learning.returns import Categorical, Returns, pick
from rainbowx.nets.network import Network


@dataclass(frozen=True)
class Ensemble:
    """How the members of a network learn together."""

    coupling: Coupling = "shared"
    tasks: Sequence[Mapping[str, nn.Module]] = ()
    """Auxiliary tasks by name, for each of the first members."""
    aggregate: Literal["sum", "mean"] = "sum"
    """How a member's tasks are combined."""


class Outcome(NamedTuple):
    loss: Tensor
    errors: Tensor
    """[N, B], for the replay's priorities."""
    figures: dict[str, Tensor]
    """Scalars to log."""


class Model(nn.Module):
    """All that is learned."""

    def __init__(self, network: Network, tasks: Sequence[Mapping[str, nn.Module]]) -> None:
        super().__init__()
        self.network = network
        self.tasks = nn.ModuleList(task for own in tasks for task in own.values())


class Objective(nn.Module):
    """The online and target models, and the loss that joins them.

    Without `target_network`, the online weights value the next state too.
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
        self.returns, self.bootstrap = returns, bootstrap
        self.ensemble, self.augmentations = ensemble, augmentations
        self.online = Model(network, ensemble.tasks)
        self.target = deepcopy(self.online).requires_grad_(False) if target_network else self.online
        self.batches = 1 if ensemble.coupling == "joint" else network.members
        self._target_copies = dict(zip(self.online.tasks, self.target.tasks, strict=True))

    def forward(self, batch: Transitions, generator: torch.Generator) -> Outcome:
        returns, coupling = self.returns, self.ensemble.coupling
        networks = (self.online.network, self.target.network)
        passes = Passes(*networks, returns, coupling, self.augmentations, batch, generator)
        with torch.no_grad():
            target = self.bootstrap(passes)

        fractions, streams, raw = passes.prediction
        taken = pick(raw, batch.action)
        if coupling == "joint":
            taken = returns.pool(taken)
        losses, errors = returns.loss(taken, target, fractions)
        member_losses = (batch.weight * losses).mean(1)
        loss = member_losses.sum()

        decoded = returns.decode(taken.detach())
        figures = {"q": returns.mean(decoded).mean(), **returns.diagnostics(decoded)}
        if self.batches > 1:
            figures |= {f"loss_member_{m}": value for m, value in enumerate(member_losses.detach())}
        for index, tasks in enumerate(self.ensemble.tasks):
            if tasks:
                member = Member(passes, index, streams, self._target_copies)
                own = {f"loss_{name}_{index}": task(member) for name, task in tasks.items()}
                share = 1 / len(own) if self.ensemble.aggregate == "mean" else 1
                loss = loss + share * torch.stack(list(own.values())).sum()
                figures |= own
        return Outcome(loss, errors.detach(), figures)


def _check_parts(
    network: Network, returns: Returns, bootstrap: Bootstrap, ensemble: Ensemble
) -> None:
    """Most of these mismatches would broadcast, and so train on nonsense without an error."""
    outputs = network.head.layers[-1].out_features // network.actions
    takes_fractions = network.head.embedding is not None
    if (outputs, takes_fractions) != (returns.outputs, returns.cosines is not None):
        raise ValueError(
            f"{type(returns).__name__} returns need a network that is built with "
            f"outputs={returns.outputs} and cosines={returns.cosines}."
        )
    if isinstance(bootstrap, Munchausen) and isinstance(returns, Categorical):
        raise ValueError("Munchausen averages values, and Categorical returns hold probabilities.")
    if ensemble.coupling not in get_args(Coupling) or ensemble.aggregate not in ("sum", "mean"):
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
