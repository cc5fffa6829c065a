"""How a return is represented. Each kind owns its mean and its loss.

A network gives `raw` outputs [..., K] for an action. `decode` turns them into a form in which
returns can be averaged: probabilities for a categorical return, values for the others.
"""

from math import copysign, log1p
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx import kernels
from rainbowx.kernels.quantile_loss import QuantileHuber

Role = Literal["online", "target", "policy"]


class Target(NamedTuple):
    """The return ``shift + scale * next`` that a prediction is fitted to."""

    shift: Tensor
    """[M, B]"""
    scale: Tensor
    """[M, B]"""
    next: Tensor
    """[M, B, K], decoded."""


class Returns(nn.Module):
    """The base of every kind. As it stands, K equally likely values."""

    outputs = 1
    """K, the network's outputs for each action."""
    cosines: int | None = None
    """Set when the network takes quantile fractions as an input."""

    def fractions(self, role: Role, batch: int, generator: torch.Generator | None) -> Tensor | None:
        """The fractions [batch, K] to query the network with, for kinds that have any."""
        return None

    def decode(self, raw: Tensor) -> Tensor:
        return raw

    def mean(self, decoded: Tensor) -> Tensor:
        """[..., K] -> [...]."""
        return decoded.mean(-1) if decoded.shape[-1] > 1 else decoded[..., 0]

    def pool(self, raw: Tensor) -> Tensor:
        """The raw outputs [1, B, K] of the average of the members' returns [M, B, K]."""
        return raw.mean(0, keepdim=True)

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss of each prediction in raw [M, B, K], and its error for the replay: [M, B]."""
        raise NotImplementedError

    def diagnostics(self, decoded: Tensor) -> dict[str, Tensor]:
        """Scalars worth logging about the predictions [M, B, K]."""
        return {}


class Scalar(Returns):
    """One expected value, as in DQN."""

    def __init__(
        self,
        loss: Literal["huber", "squared"] = "huber",
        priority: Literal["error", "loss"] = "error",
    ) -> None:
        super().__init__()
        self._loss = functional.huber_loss if loss == "huber" else functional.mse_loss
        self._by_loss = priority == "loss"

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        value, goal = raw[..., 0], torch.addcmul(target.shift, target.scale, target.next[..., 0])
        loss = self._loss(value, goal, reduction="none")
        return loss, loss if self._by_loss else (goal - value.detach()).abs()


class Categorical(Returns):
    """Probabilities on a fixed support (Bellemare et al. 2017).

    With `spacing` "log" the atoms are even in sign(z)·ln(1 + |z|): close together near 0, and far
    apart where returns are large.
    """

    support: Tensor
    positions: Tensor

    def __init__(
        self,
        atoms: int = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        priority: Literal["loss", "kl"] = "loss",
        spacing: Literal["even", "log"] = "even",
    ) -> None:
        super().__init__()
        self.outputs, self.v_min, self.v_max = atoms, v_min, v_max
        self._by_kl, self._even = priority == "kl", spacing == "even"
        support = torch.linspace(v_min, v_max, atoms)
        if not self._even:
            low, high = (copysign(log1p(abs(end)), end) for end in (v_min, v_max))
            logs = torch.linspace(low, high, atoms, dtype=torch.float64)
            support = logs.abs().expm1().copysign(logs).float()
        self.register_buffer("support", support, persistent=False)
        self.register_buffer("positions", torch.arange(float(atoms)), persistent=False)

    def decode(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1)

    def mean(self, decoded: Tensor) -> Tensor:
        return _exact_product(decoded, self.support)

    def pool(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1).mean(0, keepdim=True).clamp(min=1e-12).log()

    def project(self, target: Target) -> Tensor:
        """The target's mass [M, B, K], split between the two atoms beside each of its values.

        It is dense because a scatter would add in an arbitrary order on a GPU.
        """
        values = torch.addcmul(target.shift[..., None], target.scale[..., None], self.support)
        landing = self._places(values).clamp_(0, self.outputs - 1)
        distance = (landing[..., None] - self.positions).abs_()
        # The share of a value that an atom gets is 1 − distance, and never below 0.
        shares = distance.neg_().add_(1).clamp_(min=0)
        return _exact_product(target.next[..., None, :], shares)[..., 0, :]

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        mass = self.project(target)
        loss = -(mass * raw.log_softmax(-1)).sum(-1)
        if self._by_kl:
            return loss, (loss.detach() + torch.xlogy(mass, mass).sum(-1)).clamp_(min=0)
        return loss, loss

    def diagnostics(self, decoded: Tensor) -> dict[str, Tensor]:
        return {"edge_mass": decoded[..., :: self.outputs - 1].mean() * 2}

    def initial_logits(self) -> Tensor:
        """[K], to add to a new network's outputs.

        Equal mass on the atoms of a wide log support would start every value far from 0.
        """
        return torch.zeros_like(self.support) if self._even else -2 * self.support.abs().log1p()

    def _places(self, values: Tensor) -> Tensor:
        """Where `values` lie, in atoms from the first. Linear between atoms, to keep the mean."""
        if self._even:
            return values.sub_(self.v_min).mul_((self.outputs - 1) / (self.v_max - self.v_min))
        below = torch.bucketize(values, self.support[1:-1])
        low, high = self.support.take(below), self.support[1:].take(below)
        return values.sub_(low).div_(high - low).add_(below)


class Quantile(Returns):
    """Values at K fixed fractions, fitted by quantile regression (Dabney et al. 2017)."""

    midpoints: Tensor

    def __init__(
        self, quantiles: int = 201, kappa: float = 1.0, priority: Literal["error", "loss"] = "loss"
    ) -> None:
        super().__init__()
        self.outputs, self.kappa = quantiles, kappa
        self._by_loss = priority == "loss"
        midpoints = (torch.arange(quantiles) + 0.5) / quantiles
        self.register_buffer("midpoints", midpoints[None], persistent=False)

    def loss(self, raw: Tensor, target: Target, fractions: Tensor | None) -> tuple[Tensor, Tensor]:
        fractions = self.midpoints if fractions is None else fractions
        goal = torch.addcmul(target.shift[..., None], target.scale[..., None], target.next)
        if kernels.accept(raw):
            goal = goal.expand(*raw.shape[:-1], -1)
            loss, error = QuantileHuber.apply(raw, goal, fractions.expand_as(raw), self.kappa)
            return loss, loss if self._by_loss else error
        value, goal = torch.broadcast_tensors(raw[..., :, None], goal[..., None, :])
        error = goal - value.detach()
        lean = torch.where(error < 0, 1 - fractions[..., None], fractions[..., None])
        # Smooth L1 is the Huber loss over κ, and the absolute error at κ = 0.
        huber = functional.smooth_l1_loss(value, goal, reduction="none", beta=self.kappa)
        loss = (lean * huber).sum((-2, -1)) / goal.shape[-1]
        return loss, loss if self._by_loss else error.abs_().sum((-2, -1)) / goal.shape[-1]


class ImplicitQuantile(Quantile):
    """Values at fractions that are drawn for each pass (Dabney et al. 2018)."""

    def __init__(
        self,
        samples: int = 64,
        target_samples: int = 64,
        policy_samples: int = 64,
        cosines: int = 64,
        kappa: float = 1.0,
        priority: Literal["error", "loss"] = "loss",
    ) -> None:
        super().__init__(policy_samples, kappa, priority)
        self.outputs, self.cosines = 1, cosines
        self._counts = {"online": samples, "target": target_samples, "policy": policy_samples}

    def fractions(self, role: Role, batch: int, generator: torch.Generator | None) -> Tensor:
        """Without a generator they are evenly spaced, so that a saved policy is a function."""
        if generator is None:
            return self.midpoints.expand(batch, -1)
        device = self.midpoints.device
        return torch.rand(batch, self._counts[role], generator=generator, device=device)


def _exact_product(left: Tensor, right: Tensor) -> Tensor:
    """In float32, even where the networks run in bfloat16."""
    with torch.autocast("cuda" if left.is_cuda else "cpu", enabled=False):
        return left @ right


def pick(per_action: Tensor, action: Tensor) -> Tensor:
    """[..., A, K] and [...] -> [..., K], with a backward pass that needs no scatter."""
    if not per_action.requires_grad:
        lead = torch.broadcast_tensors(per_action[..., 0, 0], action)[1]
        index = lead[..., None, None].expand(*lead.shape, 1, per_action.shape[-1])
        return per_action.expand(*lead.shape, -1, -1).gather(-2, index)[..., 0, :]
    chosen = action[..., None] == torch.arange(per_action.shape[-2], device=action.device)
    return (per_action * chosen[..., None]).sum(-2)
