"""One Q-network in plain PyTorch, from the papers' formulas."""

import math

import torch
from torch import nn
from torch.nn import functional


class NoisyLinear(nn.Linear):
    """Factorised noise (Fortunato et al. 2018), which stays as it is until it is set again."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias_sigma = nn.Parameter(torch.zeros(outputs))
        self.noise_in, self.noise_out = torch.zeros(inputs), torch.zeros(outputs)

    def forward(self, x):
        weight = self.weight + self.weight_sigma * torch.outer(self.noise_out, self.noise_in)
        return functional.linear(x, weight, self.bias + self.bias_sigma * self.noise_out)


def noisy_layers(module):
    return [layer for layer in module.modules() if isinstance(layer, NoisyLinear)]


def noise_size(module):
    return sum(layer.in_features + layer.out_features for layer in noisy_layers(module))


def set_noise(module, normals):
    """Hands out standard normals layer by layer: the inputs', then the outputs'."""
    normals = normals.to(torch.get_default_dtype())
    scaled = normals.sign() * normals.abs().sqrt()
    for layer in noisy_layers(module):
        layer.noise_in, scaled = scaled[: layer.in_features], scaled[layer.in_features :]
        layer.noise_out, scaled = scaled[: layer.out_features], scaled[layer.out_features :]


def mean_frame(recipe):
    """Any uneven picture will do."""
    return torch.arange(recipe.side**2).reshape(recipe.side, -1) % 101 * float(recipe.centered)


def dense(recipe, inputs, outputs):
    return (NoisyLinear if recipe.noisy else nn.Linear)(inputs, outputs)


def flat(maps):
    """Features are numbered by row, column and channel."""
    return maps.movedim(1, -1).reshape(len(maps), -1)


class Outputs(nn.ModuleList):
    """The hidden activations -> [B, A, K]."""

    def __init__(self, recipe, size):
        widths = [recipe.actions * size]
        if recipe.dueling != "none":
            widths = [size, *widths]
        super().__init__(dense(recipe, recipe.hidden, width) for width in widths)
        self.shape = (-1, recipe.actions, size)

    def forward(self, hidden):
        if len(self) == 1:
            return self[0](hidden[0]).reshape(self.shape)
        value, advantage = self[0](hidden[0]), self[1](hidden[-1]).reshape(self.shape)
        return value.unsqueeze(1) + advantage - advantage.mean(dim=1, keepdim=True)


class QNetwork(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        layers, channels = [], recipe.history
        for width, kernel, stride in recipe.convolutions:
            layers += [nn.Conv2d(channels, width, kernel, stride), nn.ReLU()]
            channels = width
        self.torso, self.mean_frame = nn.Sequential(*layers), mean_frame(recipe)
        blank = torch.zeros(1, recipe.history, recipe.side, recipe.side)
        self.channels, self.features = channels, self.torso(blank).numel()
        streams = range(2 if recipe.dueling == "separate" else 1)
        self.hidden = nn.ModuleList(dense(recipe, self.features, recipe.hidden) for _ in streams)
        norm = nn.LayerNorm if recipe.layer_norm else nn.Identity
        self.norms = nn.ModuleList(norm(recipe.hidden) for _ in streams)
        sizes = {"categorical": recipe.atoms, "quantile": recipe.quantiles}
        self.output = Outputs(recipe, sizes.get(recipe.returns, 1))
        if recipe.returns == "implicit":
            self.embedding = nn.Linear(recipe.cosines, self.features)

    def encode(self, obs):
        return self.torso((obs.float() - self.mean_frame) / 255)

    def activations(self, x):
        pairs = zip(self.hidden, self.norms, strict=True)
        return [torch.relu(norm(layer(x))) for layer, norm in pairs]

    def forward(self, obs, taus=None):
        """[B, A, K], with one pass of the head for each column of taus [B, K]."""
        x = flat(self.encode(obs))
        if taus is None:
            return self.output(self.activations(x))
        columns = []
        for tau in taus.T:
            cosines = torch.cos(
                math.pi * torch.outer(tau, torch.arange(self.embedding.in_features))
            )
            columns.append(self.output(self.activations(x * torch.relu(self.embedding(cosines)))))
        return torch.cat(columns, dim=2)
