"""The losses of each kind of return, one sample at a time."""

import math

import torch


def project(probabilities, shifts, scales, v_min, v_max):
    """Algorithm 1 of Bellemare et al. 2017, for probabilities [B, atoms]."""
    atoms = probabilities.shape[1]
    gap, rows = (v_max - v_min) / (atoms - 1), []
    for row, shift, scale in zip(
        *(x.tolist() for x in (probabilities, shifts, scales)), strict=True
    ):
        mass = [0.0] * atoms
        for j, probability in enumerate(row):
            value = min(max(shift + scale * (v_min + j * gap), v_min), v_max)
            place = min((value - v_min) / gap, atoms - 1)
            lower, upper = math.floor(place), math.ceil(place)
            if lower == upper:
                mass[lower] += probability
            else:
                mass[lower] += probability * (upper - place)
                mass[upper] += probability * (place - lower)
        rows.append(mass)
    return torch.tensor(rows)


def log_support(atoms, v_min, v_max):
    """Atoms that are evenly spaced in sign(z)·ln(1 + |z|)."""
    low, high = (math.log(1 + z) if z > 0 else -math.log(1 - z) for z in (v_min, v_max))
    logs = [low + (high - low) * j / (atoms - 1) for j in range(atoms)]
    return [math.exp(u) - 1 if u > 0 else 1 - math.exp(-u) for u in logs]


def project_onto(support, probabilities, shifts, scales):
    """`project` for any rising list of atoms."""
    mass = torch.zeros(probabilities.shape, dtype=torch.float64).tolist()
    for projected, row, shift, scale in zip(
        mass, *(x.tolist() for x in (probabilities, shifts, scales)), strict=True
    ):
        for atom, probability in zip(support, row, strict=True):
            value = min(max(shift + scale * atom, support[0]), support[-1])
            upper = next(j for j in range(1, len(support)) if support[j] >= value)
            fraction = (value - support[upper - 1]) / (support[upper] - support[upper - 1])
            projected[upper - 1] += probability * (1 - fraction)
            projected[upper] += probability * fraction
    return torch.tensor(mass)


def huber(error, kappa=1.0):
    return torch.where(error.abs() <= kappa, error**2 / 2, kappa * (error.abs() - kappa / 2))


def quantile_loss(values, taus, targets, kappa):
    """Dabney et al. 2018, equation 3, and its absolute errors: values and taus [B, N] -> [B]."""
    loss = absolute = 0
    for value, tau in zip(values.T, taus.T, strict=True):
        error = targets - value[:, None]
        size = huber(error, kappa) / kappa if kappa else error.abs()
        loss = loss + ((tau[:, None] - (error < 0).float()).abs() * size).mean(dim=1)
        absolute = absolute + error.abs().mean(dim=1)
    return loss, absolute
