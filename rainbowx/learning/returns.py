"""How a return is represented. Each kind owns its mean and its loss.

A network gives `raw` outputs [..., K] for an action. `decode` turns them into a form in which
returns can be averaged: probabilities for a categorical return, values for the others.
"""

from math import copysign, log1p
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx.config import agent as settings

Role = Literal["online", "target", "policy"]
_SCALAR = settings.ScalarReturns.model_construct()
_CATEGORICAL = settings.CategoricalReturns.model_construct()
_QUANTILE = settings.QuantileReturns.model_construct()
_IMPLICIT = settings.ImplicitReturns.model_construct()
FIRST_REACH = {"even": (1.0, 1.0), "log": (5.0, 30.0)}
"""How far below and above 0 a fitted support starts, in units. Log spacing makes reach cheap."""


class Target(NamedTuple):
    """The return ``shift + scale * next`` that a prediction is fitted to."""

    shift: Tensor
    """[M, B]: usually the n-step reward."""
    scale: Tensor
    """[M, B]: usually the discount."""
    next: Tensor
    """[M, B, K]: the decoded return of the next state."""


class Returns(nn.Module):
    """The base of every kind. Its defaults describe K equally likely values."""

    outputs = 1
    """K, the network's outputs for each action."""
    cosines: int | None = None
    """Set when the network takes quantile fractions as an input."""
    unit: Tensor | None
    """Set when the scale follows the rewards: the value that a raw output of 1 stands for."""
    is_calibrated: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", None)

    def follow_rewards(self) -> None:
        """Give it a `unit`, which the trainer then fits to the rewards and saves with the model."""
        self.unit = torch.ones(())
        self.register_buffer("is_calibrated", torch.tensor(False))

    def calibrate(self, unit: float) -> None:
        """Take the first unit, which scales all values.

        Args:
            unit: The size of a typical reward.
        """
        assert self.unit is not None
        self.unit.copy_(torch.tensor(unit, dtype=torch.float64))
        self.is_calibrated.copy_(torch.tensor(True))

    def fractions(self, role: Role, batch: int, generator: torch.Generator | None) -> Tensor | None:
        """The fractions [batch, K] to query the network with, for kinds that have any.

        Args:
            role: Whether they are for the "online" prediction, the "target" or the "policy".
            batch: The number of rows.
            generator: What to draw them from. Without one, they must not be random.
        """
        return None

    def decode(self, raw: Tensor) -> Tensor:
        """The return in a form that can be averaged.

        Args:
            raw: The network's outputs [..., K].
        """
        return raw if self.unit is None else raw * self.unit

    def encode(self, values: Tensor) -> Tensor:
        """The raw outputs that would stand for these values.

        Args:
            values: In the units of the rewards.
        """
        return values if self.unit is None else values / self.unit

    def mean(self, decoded: Tensor) -> Tensor:
        """The expected return [...].

        Args:
            decoded: [..., K].
        """
        return decoded.mean(-1) if decoded.shape[-1] > 1 else decoded[..., 0]

    def pool(self, raw: Tensor) -> Tensor:
        """The raw outputs [1, B, K] of the average of an ensemble's returns.

        Args:
            raw: The members' outputs [M, B, K].
        """
        return raw.mean(0, keepdim=True)

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss of each prediction, and its error for the replay's priority: [M, B] each.

        Args:
            raw: The outputs [M, B, K] for the actions that were taken.
            target: What they are fitted to.
            fractions: Those that the network was queried with, if any.
        """
        raise NotImplementedError

    def diagnostics(self, decoded: Tensor) -> dict[str, Tensor]:
        """Scalars to log.

        Args:
            decoded: The predictions [M, B, K] for the actions that were taken.
        """
        return {}


class Scalar(Returns):
    """One expected value, as in DQN (Mnih et al. 2015).

    Args:
        loss: "huber", with a threshold of 1, or "squared".
        priority: Whether priorities come from the absolute TD "error" or the "loss".
    """

    def __init__(
        self,
        loss: Literal["huber", "squared"] = _SCALAR.loss,
        priority: settings.Priority = _SCALAR.priority,
    ) -> None:
        super().__init__()
        self.criterion = functional.huber_loss if loss == "huber" else functional.mse_loss
        self.priority = priority

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        q = raw.squeeze(-1)
        target_q = self.encode(torch.addcmul(target.shift, target.scale, target.next[..., 0]))
        loss = self.criterion(q, target_q, reduction="none")
        return loss, loss if self.priority == "loss" else (target_q - q.detach()).abs()


class Categorical(Returns):
    """Probabilities on a support of returns (Bellemare et al. 2017).

    Args:
        atoms: The number of points in the support.
        v_min: The lowest return. With None, the trainer fits it to the returns that it sees.
        v_max: The highest return, or None.
        priority: Whether priorities come from the cross-entropy ("loss") or the "kl" divergence.
        spacing: With "log" in place of "even", the atoms are evenly spaced in sign(z)·ln(1 + |z|):
            close together near 0, and far apart where returns are large.
    """

    support: Tensor
    positions: Tensor

    def __init__(
        self,
        atoms: int = _CATEGORICAL.atoms,
        v_min: float | None = -10.0,
        v_max: float | None = 10.0,
        priority: Literal["loss", "kl"] = _CATEGORICAL.priority,
        spacing: Literal["even", "log"] = _CATEGORICAL.spacing,
    ) -> None:
        super().__init__()
        self.outputs, self.v_min, self.v_max = atoms, v_min, v_max
        self.priority, self.spacing = priority, spacing
        if fitted := v_min is None or v_max is None:
            self.follow_rewards()
        self.register_buffer("support", self._first_support(1.0), persistent=fitted)
        self.register_buffer("positions", torch.arange(float(atoms)), persistent=False)

    def calibrate(self, unit: float) -> None:
        super().calibrate(unit)
        self.support.copy_(self._first_support(unit))

    def decode(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1)

    def mean(self, decoded: Tensor) -> Tensor:
        return _exact_product(decoded, self.support)

    def pool(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1).mean(0, keepdim=True).clamp(min=1e-12).log()

    def project(self, target: Target) -> Tensor:
        """The target's mass [M, B, K], split between the two atoms beside each of its values.

        It is dense because a scatter would add in an arbitrary order on a GPU.

        Args:
            target: The distribution to project on to the support.
        """
        values = torch.addcmul(target.shift[..., None], target.scale[..., None], self.support)
        places = self._places(values).clamp_(0, self.outputs - 1)
        distance = (places[..., None] - self.positions).abs_()
        # The fraction of a value's mass that an atom gets is 1 − distance, and never below 0.
        weights = distance.neg_().add_(1).clamp_(min=0)
        return _exact_product(target.next[..., None, :], weights)[..., 0, :]

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        mass = self.project(target)
        loss = -(mass * raw.log_softmax(-1)).sum(-1)
        if self.priority == "kl":
            return loss, (loss.detach() + torch.xlogy(mass, mass).sum(-1)).clamp_(min=0)
        return loss, loss

    def diagnostics(self, decoded: Tensor) -> dict[str, Tensor]:
        return {"edge_mass": decoded[..., :: self.outputs - 1].mean() * 2}

    def initial_logits(self) -> Tensor:
        """[K], to add to a new network's outputs.

        Equal mass on the atoms of a wide log support would start every value far from 0.
        """
        even = self.spacing == "even"
        return torch.zeros_like(self.support) if even else -2 * self.support.abs().log1p()

    def _first_support(self, unit: float) -> Tensor:
        below, above = FIRST_REACH[self.spacing]
        low = min(self.v_max or 0, 0) - below * unit if self.v_min is None else self.v_min
        high = max(self.v_min or 0, 0) + above * unit if self.v_max is None else self.v_max
        return spaced_atoms(self.outputs, low, high, self.spacing, unit)

    def _places(self, values: Tensor) -> Tensor:
        """The fractional atom index of each value. It is linear between atoms, to keep the mean."""
        if self.spacing == "even" and self.v_min is not None and self.v_max is not None:
            return values.sub_(self.v_min).mul_((self.outputs - 1) / (self.v_max - self.v_min))
        lower_atom = torch.bucketize(values, self.support[1:-1])
        low, high = self.support.take(lower_atom), self.support[1:].take(lower_atom)
        return values.sub_(low).div_(high - low).add_(lower_atom)


def spaced_atoms(atoms: int, low: float, high: float, spacing: str, unit: float) -> Tensor:
    """A categorical support.

    Args:
        atoms: The number of points.
        low: The first.
        high: The last.
        spacing: "even" or "log".
        unit: The size of return at which log spacing starts to widen.
    """
    if spacing == "even":
        return torch.linspace(low, high, atoms)
    first, last = (copysign(log1p(abs(end) / unit), end) for end in (low, high))
    logs = torch.linspace(first, last, atoms, dtype=torch.float64)
    return (unit * logs.abs().expm1().copysign(logs)).float()


class Quantile(Returns):
    """Values at K fixed fractions, fitted by quantile regression (Dabney et al. 2017).

    Args:
        quantiles: K.
        kappa: The threshold of the quantile Huber loss.
        priority: Whether priorities come from the "loss", or from the absolute "error", summed over
            predictions and averaged over targets.
    """

    midpoints: Tensor

    def __init__(
        self,
        quantiles: int = _QUANTILE.quantiles,
        kappa: float = _QUANTILE.kappa,
        priority: settings.Priority = _QUANTILE.priority,
    ) -> None:
        super().__init__()
        self.outputs, self.kappa, self.priority = quantiles, kappa, priority
        midpoints = (torch.arange(quantiles) + 0.5) / quantiles
        self.register_buffer("midpoints", midpoints[None], persistent=False)

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        targets = torch.addcmul(target.shift[..., None], target.scale[..., None], target.next)
        fractions = self.midpoints if fractions is None else fractions
        return self._regress(raw, self.encode(targets), fractions)

    def _regress(self, values: Tensor, targets: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
        loss = quantile_huber_loss(values, targets, fractions, self.kappa)
        if self.priority == "loss":
            return loss, loss
        errors = targets[..., None, :] - values.detach()[..., :, None]
        return loss, errors.abs_().sum((-2, -1)) / targets.shape[-1]


def quantile_huber_loss(values: Tensor, targets: Tensor, fractions: Tensor, kappa: float) -> Tensor:
    """The loss [...] of Dabney et al. 2017, summed over the values and averaged over the targets.

    Args:
        values: The predicted quantiles [..., K].
        targets: Samples of the target return [..., K′].
        fractions: The fraction [..., K] that each value stands for.
        kappa: The threshold of the Huber loss.
    """
    values, targets = torch.broadcast_tensors(values[..., :, None], targets[..., None, :])
    quantile_weight = torch.where(targets < values, 1 - fractions[..., None], fractions[..., None])
    # Smooth L1 is the Huber loss divided by κ, and the absolute error at κ = 0.
    huber = functional.smooth_l1_loss(values, targets, reduction="none", beta=kappa)
    return (quantile_weight * huber).sum((-2, -1)) / targets.shape[-1]


class ImplicitQuantile(Quantile):
    """Values at fractions that are drawn for each pass (Dabney et al. 2018).

    Args:
        samples: N, the number of fractions that are fitted.
        target_samples: N′, the number of fractions in the target.
        policy_samples: K, the number of fractions that choose an action.
        cosines: The size of a fraction's embedding.
        kappa: The threshold of the quantile Huber loss.
        priority: As for `Quantile`.
    """

    def __init__(
        self,
        samples: int = _IMPLICIT.samples,
        target_samples: int = _IMPLICIT.target_samples,
        policy_samples: int = _IMPLICIT.policy_samples,
        cosines: int = _IMPLICIT.cosines,
        kappa: float = _IMPLICIT.kappa,
        priority: settings.Priority = _IMPLICIT.priority,
    ) -> None:
        super().__init__(policy_samples, kappa, priority)
        self.outputs, self.cosines = 1, cosines
        self._counts = {"online": samples, "target": target_samples, "policy": policy_samples}

    def fractions(self, role: Role, batch: int, generator: torch.Generator | None) -> Tensor:
        if generator is None:  # Evenly spaced fractions make a saved policy deterministic.
            return self.midpoints.expand(batch, -1)
        device = self.midpoints.device
        return torch.rand(batch, self._counts[role], generator=generator, device=device)


def _exact_product(left: Tensor, right: Tensor) -> Tensor:
    """In float32, even where the networks run in bfloat16."""
    with torch.autocast("cuda" if left.is_cuda else "cpu", enabled=False):
        return left @ right


def pick(per_action: Tensor, action: Tensor) -> Tensor:
    """The entries [..., K] of the chosen actions, with a backward pass that needs no scatter.

    Args:
        per_action: [..., A, K].
        action: [...].
    """
    if not per_action.requires_grad:
        lead = torch.broadcast_tensors(per_action[..., 0, 0], action)[1]
        index = lead[..., None, None].expand(*lead.shape, 1, per_action.shape[-1])
        return per_action.expand(*lead.shape, -1, -1).gather(-2, index)[..., 0, :]
    chosen = action[..., None] == torch.arange(per_action.shape[-2], device=action.device)
    return (per_action * chosen[..., None]).sum(-2)
