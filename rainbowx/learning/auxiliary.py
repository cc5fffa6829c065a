"""The auxiliary tasks of Maulana and Lee 2021.

A task is a module that is built from the `Network` and its own settings, and maps a `Member` to a
scalar loss. It must not keep the network.
"""

from math import prod, sqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx.config import ensemble as settings
from rainbowx.errors import InputError
from rainbowx.learning.member import Member
from rainbowx.learning.returns import Categorical, Target, pick
from rainbowx.nets.encoders import flatten
from rainbowx.nets.heads import apply_output_layers, output_layers
from rainbowx.nets.linear import draw_noise
from rainbowx.nets.network import Network

_REWARD = settings.RewardTask.model_construct()
_INTENSITY = settings.IntensityTask.model_construct()


class _Histogram(nn.Module):
    """The mass of a normal around each value in `bins` equal bins, scaled to sum to 1.

    These are the targets of the histogram loss of Imani and White 2018.
    """

    edges: Tensor

    def __init__(self, low: float, high: float, bins: int, sigma: float | None) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.sigma = (high - low) / bins / 2 if sigma is None else sigma
        self.register_buffer("edges", torch.linspace(low, high, bins + 1), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """[B] -> [B, bins]. A value outside the range counts as its nearest end."""
        offsets = self.edges - values.clamp(self.low, self.high)[:, None]
        cumulative = torch.erf(offsets / (self.sigma * sqrt(2)))
        return cumulative.diff(dim=1) / (cumulative[:, -1:] - cumulative[:, :1])


class InverseDynamics(nn.Module):
    """Predicts the action from the encodings before and after it.

    Args:
        network: The network whose sizes the task's layers must fit.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.head = _two_layers(2 * prod(network.encoded_shape), network, network.actions)

    def forward(self, member: Member) -> Tensor:
        logits = self.head(torch.cat([member.features, flatten(member.encoded_successor)], 1))
        taken = pick(logits.log_softmax(1)[..., None], member.action)[:, 0]
        return member.mean_if_continuing(-taken)


class CategoricalReward(nn.Module):
    """Predicts the next reward, as a histogram on [−1, 1], from the head's hidden layers.

    Args:
        network: The network whose sizes the task's layers must fit.
        atoms: The number of bins.
        sigma: The spread of the target, or None for half a bin.
    """

    def __init__(
        self, network: Network, atoms: int = _REWARD.atoms, sigma: float | None = _REWARD.sigma
    ) -> None:
        super().__init__()
        hidden = len(network.head.hidden) * network.head_shape.hidden
        self.head = nn.Linear(hidden, network.actions * atoms)
        self.histogram = _Histogram(-1, 1, atoms, sigma)

    def forward(self, member: Member) -> Tensor:
        logits = self.head(torch.cat(member.streams, 1))
        return _cross_entropy(logits, member.action, self.histogram(member.rewards[:, 0])).mean()


class CategoricalIntensity(nn.Module):
    """Predicts, as a histogram, the L2 distance by which the stack's mean frame moves.

    Args:
        network: The network whose sizes the task's layers must fit.
        atoms: The number of bins.
        sigma: The spread of the target, or None for half a bin.
        linear: Whether it has one layer in place of two.
    """

    def __init__(
        self,
        network: Network,
        atoms: int = _INTENSITY.atoms,
        sigma: float | None = _INTENSITY.sigma,
        linear: bool = _INTENSITY.linear,
    ) -> None:
        super().__init__()
        features, outputs = prod(network.encoded_shape), network.actions * atoms
        self.head = (
            nn.Linear(features, outputs) if linear else _two_layers(features, network, outputs)
        )
        farthest = sqrt(prod(network.input.stack_shape[1:]))
        self.histogram = _Histogram(0, farthest, atoms, sigma)

    def forward(self, member: Member) -> Tensor:
        mass = self.histogram(_mean_frame_change(member).flatten(1).norm(dim=1))
        losses = _cross_entropy(self.head(member.features), member.action, mass)
        return member.mean_if_continuing(losses)


class MomentChanges(nn.Module):
    """Predicts the change in brightness, weighted by each pixel's distance from the corner.

    Args:
        network: The network whose sizes the task's layers must fit.
    """

    distances: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.head = _two_layers(prod(network.encoded_shape), network, network.actions)
        height, width = network.input.stack_shape[-2:]
        rows, columns = torch.arange(1.0, height + 1), torch.arange(1.0, width + 1)
        distances = torch.hypot(rows[:, None], columns) / sqrt(height**2 + width**2)
        self.register_buffer("distances", distances / distances.sum().sqrt(), persistent=False)

    def forward(self, member: Member) -> Tensor:
        change = (_mean_frame_change(member) * self.distances).flatten(1).sum(1)
        predicted = pick(self.head(member.features)[..., None], member.action)[:, 0]
        return member.mean_if_continuing(functional.huber_loss(predicted, change, reduction="none"))


class LatentNextState(nn.Module):
    """Predicts the next feature map. Gradients flow into both maps, as they do in the paper.

    Args:
        network: The network whose sizes the task's layers must fit.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        if len(network.encoded_shape) != 3:
            raise InputError("latent_next_state needs an encoder that gives a [C, H, W] map.")
        channels = network.encoded_shape[0]
        self.last_action = max(network.actions - 1, 1)
        self.entry = nn.Conv2d(channels + 1, channels, 3, padding=1)
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, member: Member) -> Tensor:
        encoded = member.encoded
        plane = (member.action / self.last_action)[:, None, None, None].expand_as(encoded[:, :1])
        mixed = (self.entry(torch.cat([encoded, plane], 1)) + encoded).relu()
        predicted = (mixed + self.second(self.first(mixed).relu())).relu()
        losses = functional.huber_loss(predicted, member.encoded_successor, reduction="none")
        return member.mean_if_continuing(losses.mean((1, 2, 3)))


class OtherDiscount(nn.Module):
    """Learns a categorical return under another discount, on the head's hidden layers.

    Args:
        network: The network whose sizes the task's layers must fit.
        gamma: That discount.
        returns: The support of that return.
    """

    def __init__(self, network: Network, gamma: float, returns: Categorical) -> None:
        super().__init__()
        self.gamma, self.returns, self.actions = gamma, returns, network.actions
        self.output = output_layers(1, network.actions, returns.outputs, network.head_shape)

    def forward(self, member: Member) -> Tensor:
        returns, copy = self.returns, member.target_copies[self]
        assert isinstance(copy, OtherDiscount)
        online_next, target_next = member.next_streams
        now, following = self._logits(member.generator, member.streams, online_next)
        with torch.no_grad():
            (valued,) = copy._logits(member.generator, target_next)
            best = returns.mean(returns.decode(following)).argmax(-1)
            steps = torch.arange(member.rewards.shape[1], device=best.device)
            shift = (member.rewards * self.gamma**steps).sum(1)
            scale = (member.discount > 0) * self.gamma**member.horizon
            target = Target(shift[None], scale[None], pick(returns.decode(valued), best))
        losses, _ = returns.loss(pick(now, member.action[None]), target, None)
        return (losses * member.weight).mean()

    def _logits(self, generator: torch.Generator, *batches: list[Tensor]) -> list[Tensor]:
        """[1, B, A, K] for each batch of streams, under one fresh draw of noise."""
        noise = draw_noise(self.output, 1, generator)
        return [
            apply_output_layers(self.output, [h[None] for h in streams], noise, self.actions)
            for streams in batches
        ]


def _two_layers(features: int, network: Network, outputs: int) -> nn.Module:
    hidden = network.head_shape.hidden
    return nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _cross_entropy(logits: Tensor, action: Tensor, mass: Tensor) -> Tensor:
    """logits [B, A·K], action [B], mass [B, K] -> [B]."""
    taken = pick(logits.unflatten(1, (-1, mass.shape[1])), action)
    return -(mass * taken.log_softmax(1)).sum(1)


def _mean_frame_change(member: Member) -> Tensor:
    """[B, *frame_shape], with bytes scaled to [0, 1]."""
    before, after = (x.float().sum(1) for x in (member.obs, member.successor))
    white = 255 if member.obs.dtype == torch.uint8 else 1
    return (after - before) / (white * member.obs.shape[1])
