"""The auxiliary tasks of Maulana and Lee 2021, from their formulas."""

import math

import torch
from scipy.stats import norm
from torch import nn
from torch.nn import functional

from tests.reference.networks import Outputs, flat, noise_size, set_noise
from tests.reference.returns import huber, project


def histogram(values, low, high, bins, sigma):
    edges = [low + k * (high - low) / bins for k in range(bins + 1)]
    rows = []
    for value in values.clamp(low, high).tolist():
        below = norm.cdf(edges, loc=value, scale=sigma)
        rows.append((below[1:] - below[:-1]) / (below[-1] - below[0]))
    return torch.stack([torch.from_numpy(row) for row in rows]).to(values.dtype)


def rows_taken(outputs, batch, actions):
    """[B, A·K] or [B, A, K] -> [B, K]."""
    return outputs.reshape(len(outputs), actions, -1)[range(len(outputs)), batch.action]


def continuing_mean(losses, batch):
    ends_now = (batch.horizon == 1) & (batch.discount == 0)
    return losses[~ends_now].mean()


def two_layers(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class InverseDynamics(nn.Module):
    def __init__(self, recipe, net):
        super().__init__()
        self.head = two_layers(2 * net.features, recipe.hidden, recipe.actions)

    def forward(self, net, batch, **_):
        pair = torch.cat([flat(net.encode(batch.obs)), flat(net.encode(batch.successor))], dim=1)
        losses = functional.cross_entropy(self.head(pair), batch.action, reduction="none")
        return continuing_mean(losses, batch)


class Reward(nn.Module):
    def __init__(self, recipe, net):
        super().__init__()
        self.actions = recipe.actions
        self.head = nn.Linear(len(net.hidden) * recipe.hidden, recipe.actions * 3)

    def forward(self, net, batch, **_):
        hidden = torch.cat(net.activations(flat(net.encode(batch.obs))), dim=1)
        logits = rows_taken(self.head(hidden), batch, self.actions)
        return functional.cross_entropy(logits, histogram(batch.rewards[:, 0], -1, 1, 3, 0.1))


class Intensity(nn.Module):
    def __init__(self, recipe, net):
        super().__init__()
        self.actions, self.side = recipe.actions, recipe.side
        self.head = two_layers(net.features, recipe.hidden, recipe.actions * 85)

    def forward(self, net, batch, **_):
        change = (batch.obs / 255).mean(dim=1) - (batch.successor / 255).mean(dim=1)
        distance = change.square().sum(dim=(1, 2)).sqrt()
        mass = histogram(distance, 0, self.side, 85, self.side / 85 / 2)
        logits = rows_taken(self.head(flat(net.encode(batch.obs))), batch, self.actions)
        return continuing_mean(functional.cross_entropy(logits, mass, reduction="none"), batch)


class LinearIntensity(Intensity):
    def __init__(self, recipe, net):
        super().__init__(recipe, net)
        self.head = nn.Linear(net.features, recipe.actions * 85)


class Moment(nn.Module):
    def __init__(self, recipe, net):
        super().__init__()
        self.actions, places = recipe.actions, range(1, recipe.side + 1)
        self.head = two_layers(net.features, recipe.hidden, recipe.actions)
        corner = recipe.side * math.sqrt(2)
        self.d = torch.tensor([[math.sqrt(i * i + j * j) / corner for j in places] for i in places])

    def moment(self, stacks):
        return (stacks.double() / 255 * self.d).sum(dim=(2, 3)).mean(dim=1) / self.d.sum().sqrt()

    def forward(self, net, batch, **_):
        change = self.moment(batch.successor) - self.moment(batch.obs)
        guess = rows_taken(self.head(flat(net.encode(batch.obs))), batch, self.actions)[:, 0]
        return continuing_mean(huber(guess - change), batch)


class Latent(nn.Module):
    def __init__(self, recipe, net):
        super().__init__()
        self.actions = recipe.actions
        self.entry = nn.Conv2d(net.channels + 1, net.channels, 3, padding="same")
        self.first = nn.Conv2d(net.channels, net.channels, 3, padding="same")
        self.second = nn.Conv2d(net.channels, net.channels, 3, padding="same")

    def forward(self, net, batch, **_):
        now = net.encode(batch.obs)
        planes = [
            torch.full((1, *now.shape[2:]), a / (self.actions - 1)) for a in batch.action.tolist()
        ]
        u = torch.relu(self.entry(torch.cat([now, torch.stack(planes)], dim=1)) + now)
        guess = torch.relu(u + self.second(torch.relu(self.first(u))))
        return continuing_mean(huber(guess - net.encode(batch.successor)), batch)


class Discount(nn.Module):
    gamma, reach = 0.9, 1.0

    def __init__(self, recipe, net):
        super().__init__()
        self.actions, self.output = recipe.actions, Outputs(recipe, recipe.atoms)
        self.support = torch.linspace(-self.reach, self.reach, recipe.atoms)

    def logits(self, net, obs):
        return self.output(net.activations(flat(net.encode(obs))))

    def forward(self, net, batch, target_net, target_task, random):
        for task in (self, target_task):
            set_noise(task, random.normal(noise_size(task)))
        with torch.no_grad():
            best = (self.logits(net, batch.next_obs).softmax(2) * self.support).sum(2).argmax(1)
            valued = target_task.logits(target_net, batch.next_obs).softmax(2)
            reward = sum(self.gamma**k * column for k, column in enumerate(batch.rewards.T))
            scale = torch.where(batch.discount == 0, 0, self.gamma**batch.horizon)
            mass = project(valued[range(len(best)), best], reward, scale, -self.reach, self.reach)
        logits = rows_taken(self.logits(net, batch.obs), batch, self.actions)
        return (batch.weight * functional.cross_entropy(logits, mass, reduction="none")).mean()


class NoDiscount(Discount):
    gamma = 0.0


TASKS = {
    "id": InverseDynamics,
    "cr": Reward,
    "ci": Intensity,
    "ci-l": LinearIntensity,
    "mc": Moment,
    "lns": Latent,
    "dsc-0.9": Discount,
    "dsc-0": NoDiscount,
}
