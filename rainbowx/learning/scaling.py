"""Fitting a kind of return to the rewards, so that learning does not depend on their scale.

Values are learned in a unit that is the size of a typical reward, and a categorical support grows
to hold the returns that have been seen. When either changes, the output layers are rewritten to
keep the values that they give, as in PopArt (van Hasselt et al. 2016).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rainbowx.learning.returns import Categorical, Returns, spaced_atoms
from rainbowx.nets.heads import Head
from rainbowx.nets.linear import Linear
from rainbowx.nets.network import Network

UNIT_SLACK = 2.0
"""The unit is changed once it is off by this factor."""
MOST_UNITS = 200.0
"""The largest return, in units. It raises the unit where a few rewards dwarf the rest."""
LEAST_MARGIN, NEW_MARGIN = 1.25, 1.6
"""An end of the support that is within the first factor of a return is moved to the second."""
NEW_ATOM_LOGIT = -3.0
"""An atom that gets no mass from the old support starts at least this far below its neighbours."""
_FLOAT32 = np.finfo(np.float32)


class Remapping(NamedTuple):
    """New raw outputs from old ones: ``mix @ raw + offset``."""

    mix: Tensor
    """[K, K]"""
    offset: Tensor
    """[K]"""


class RewardStatistics:
    """The typical size of a reward, and the range of the discounted returns.

    Each environment's rewards are discounted backwards from the present, as in Stable-Baselines3's
    `VecNormalize`. Those sums have much the same range as returns do, and need no waiting.
    """

    def __init__(self, envs: int, gamma: float) -> None:
        self._gamma = gamma
        self._sums = [0.0] * envs
        self.total_size = self.count = self.low = self.high = 0.0

    def add_step(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Count one step of every environment. A truncated episode's sum goes on, as values do."""
        # For a few dozen numbers, lists are faster than NumPy.
        listed, gamma = rewards.tolist(), self._gamma
        sums = [gamma * total + reward for total, reward in zip(self._sums, listed, strict=True)]
        if self.add_rewards(listed):
            self._widen(sums)
        self._sums = [
            0.0 if end else total for total, end in zip(sums, terminated.tolist(), strict=True)
        ]

    def add_rewards(self, rewards: list[float]) -> bool:
        """Count rewards that belong to no episode in progress. Returns whether any is not 0."""
        if paid := list(filter(None, rewards)):
            self.total_size += sum(map(abs, paid))
            self.count += len(paid)
            self._widen(paid)
        return bool(paid)

    @property
    def unit(self) -> float:
        """The mean size of the rewards that are not 0, of which there must have been one."""
        return max(self.total_size / self.count, max(-self.low, self.high) / MOST_UNITS)

    def state(self) -> np.ndarray:
        return np.array([self.total_size, self.count, self.low, self.high, *self._sums])

    def restore(self, state: np.ndarray) -> None:
        fits = state.shape == self.state().shape and np.isfinite(state).all()
        if fits:
            self.total_size, self.count, self.low, self.high, *self._sums = state.tolist()
        if not (fits and self._are_possible()):
            raise ValueError("no rewards have these statistics")

    def _are_possible(self) -> bool:
        sums_in_range = all(self.low <= value <= self.high for value in (0, *self._sums))
        least, most = float(_FLOAT32.smallest_subnormal), float(_FLOAT32.max)
        unit_in_range = not self.count or (self.count >= 1 and least <= self.unit <= most)
        return sums_in_range and unit_in_range and self.total_size >= 0

    def _widen(self, values: list[float]) -> None:
        self.low, self.high = min(self.low, *values), max(self.high, *values)


class ReturnsFitter:
    """Keeps the unit and the support of `returns` in line with the statistics of the rewards."""

    def __init__(self, returns: Returns, statistics: RewardStatistics) -> None:
        self.returns, self.statistics = returns, statistics
        self._read()

    def follow(self, online: Network, target: Network, sample: Callable[[], np.ndarray]) -> None:
        """Refit if that is due. `sample` gives a batch of observations, to keep the values of."""
        if not self.statistics.count:
            return
        if not self._is_calibrated:
            if not self.returns.is_calibrated:
                # Outputs that have seen no reward are not worth keeping.
                self.returns.calibrate(self.statistics.unit)
            self._read()
        unit, ends = self._wanted()
        if (unit, ends) != (self._unit, self._ends):
            typical = _mean_probabilities(online, sample()) if ends else None
            remapping = refit(self.returns, unit, ends, typical)
            for head in {online.head, target.head}:
                remap_outputs(head, remapping)
            self._read()

    def _wanted(self) -> tuple[float, list[float]]:
        statistics, unit, ends = self.statistics, self._unit, self._ends.copy()
        if not 1 / UNIT_SLACK < statistics.unit / unit < UNIT_SLACK:
            unit = statistics.unit
        if isinstance(returns := self.returns, Categorical):
            if returns.v_min is None and LEAST_MARGIN * statistics.low < ends[0]:
                ends[0] = NEW_MARGIN * statistics.low
            if returns.v_max is None and LEAST_MARGIN * statistics.high > ends[1]:
                ends[1] = NEW_MARGIN * statistics.high
        return unit, ends

    def _read(self) -> None:
        """Copy the tensors' values to the host once, since reading them makes a GPU wait."""
        saved = {name: tensor.tolist() for name, tensor in self.returns.state_dict().items()}
        self._unit, self._is_calibrated = saved["unit"], saved["is_calibrated"]
        self._ends = [saved["support"][end] for end in (0, -1)] if "support" in saved else []


def refit(
    returns: Returns, unit: float, ends: list[float], typical: np.ndarray | None = None
) -> Remapping:
    """Give `returns` another unit and other ends, in place."""
    assert returns.unit is not None
    if isinstance(returns, Categorical):
        support = spaced_atoms(returns.outputs, ends[0], ends[1], returns.spacing, unit)
        remapping = regridding(returns.support.cpu(), support, typical)
        returns.support.copy_(support)
    else:
        remapping = rescaling(returns.outputs, returns.unit.item() / unit)
    returns.unit.copy_(torch.tensor(unit, dtype=torch.float64))
    return remapping


def adopt(returns: Returns, head: Head, saved: dict[str, Tensor]) -> None:
    """Make a loaded head give the values that it gave under returns whose state was `saved`."""
    unit = saved.get("unit", torch.ones(()))
    returns.load_state_dict({"unit": unit, "is_calibrated": torch.tensor(True), **saved}, False)
    if not isinstance(returns, Categorical):
        if returns.unit is None and unit != 1:
            remap_outputs(head, rescaling(returns.outputs, unit.item()))
    elif returns.unit is None:
        if not torch.equal(theirs := saved.get("support", returns.support), returns.support):
            remap_outputs(head, regridding(theirs, returns.support))
    else:
        loaded, given = returns.support[[0, -1]].tolist(), (returns.v_min, returns.v_max)
        ends = [end if end is not None else old for old, end in zip(loaded, given, strict=True)]
        if not np.allclose(ends, loaded, atol=0):
            remap_outputs(head, refit(returns, unit.item(), ends))


def rescaling(outputs: int, factor: float) -> Remapping:
    return Remapping(factor * torch.eye(outputs), torch.zeros(outputs))


def regridding(old: Tensor, new: Tensor, typical: np.ndarray | None = None) -> Remapping:
    """Logits on the atoms `new` for about the distribution that logits on the atoms `old` give.

    Projecting a distribution is not linear in its logits. This is the linear map that is exact for
    the `typical` probabilities, which by default are equal, and right to first order around them.
    """
    old_atoms, new_atoms = old.double().numpy(), new.double().numpy()
    probabilities = np.ones(len(old)) if typical is None else typical.astype(float).clip(1e-8)
    shares = _interpolation(old_atoms, new_atoms).T * probabilities
    masses = shares.sum(1)
    empty = masses == 0
    masses[empty] = 1
    mix = shares / masses[:, None]
    offset = np.log(masses) - mix @ np.log(probabilities)
    mix[empty] = _interpolation(new_atoms[empty], old_atoms)
    # A far atom moves the mean a lot, so its probability falls with the square of its distance.
    beyond = np.abs(new_atoms - new_atoms.clip(old_atoms[0], old_atoms[-1])) / np.ptp(old_atoms)
    offset[empty] = NEW_ATOM_LOGIT - 2 * np.log1p(len(old) * beyond[empty])
    return Remapping(torch.from_numpy(mix), torch.from_numpy(offset))


@torch.no_grad()
def remap_outputs(head: Head, remapping: Remapping) -> None:
    """Rewrite the head's output layers in place. Another kind of layer is left to adapt."""
    for index, layer in enumerate(head.output):
        if not isinstance(layer, Linear):
            continue
        mix, offset = (tensor.to(layer.bias) for tensor in remapping)
        weights, biases = [layer.weight], [layer.bias]
        if layer.noisy:
            weights, biases = [*weights, layer.weight_sigma], [*biases, layer.bias_sigma]
        for rows in (*weights, *(bias.mT for bias in biases)):
            rows.copy_((mix @ rows.unflatten(1, (-1, len(mix)))).flatten(1, 2))
        if index == 0:  # The value stream's bias or, without dueling, every action's.
            layer.bias.view(-1, len(offset)).add_(offset)


@torch.no_grad()
def _mean_probabilities(network: Network, obs: np.ndarray) -> np.ndarray:
    raw = network(torch.from_numpy(obs).to(next(network.head.parameters()).device))
    return raw.softmax(-1).flatten(0, -2).mean(0).cpu().numpy()


def _interpolation(points: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """[points, atoms]: the weights of the two atoms beside each point."""
    places = np.interp(points, atoms, np.arange(len(atoms)))
    return (1 - np.abs(places[:, None] - np.arange(len(atoms)))).clip(0)
