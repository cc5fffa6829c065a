"""The names under which a learner's weights and moments are stored."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rainbowx.learning.objective import Update
from rainbowx.learning.optimizers import Moments


def named_tensors(update: Update) -> dict[str, Tensor]:
    """The online and target weights, and ``optimizer.<moment>.<parameter's name>``."""
    tensors, state = dict(update.objective.state_dict()), update.optimizer.state
    for name, parameter in update.objective.online.named_parameters():
        if parameter in state:
            tensors |= _named_moments(name, state[parameter])
    return tensors


@torch.no_grad()
def load_named_tensors(update: Update, saved: Mapping[str, Tensor]) -> None:
    """Copy in what `named_tensors` gave. If it does not fit, raise and change nothing."""
    parameters: dict[str, Tensor] = dict(update.objective.online.named_parameters())
    if "optimizer.count" in saved:
        saved = _from_version_1(saved, [name for name, p in parameters.items() if p.requires_grad])
    # Other parameters may have been frozen then than now.
    trained = {name: p for name, p in parameters.items() if f"optimizer.step.{name}" in saved}
    state = {parameter: update.optimizer.moments_of(parameter) for parameter in trained.values()}
    tensors = dict(update.objective.state_dict())
    for name, parameter in trained.items():
        tensors |= _named_moments(name, state[parameter])
    if unmatched := saved.keys() ^ tensors.keys():
        raise ValueError(f"The state is another kind of learner's: only one has {min(unmatched)}.")
    for name, tensor in tensors.items():
        if saved[name].shape != tensor.shape:
            raise ValueError(
                f"The state's {name} has shape {tuple(saved[name].shape)}; "
                f"this learner's has {tuple(tensor.shape)}."
            )
    for name, tensor in tensors.items():
        tensor.copy_(saved[name])
    for parameter in update.optimizer.state.keys() - state.keys():
        for tensor in update.optimizer.state[parameter]:
            tensor.zero_()
    update.optimizer.state.update(state)


def _named_moments(name: str, moments: Moments) -> dict[str, Tensor]:
    return {f"optimizer.{kind}.{name}": tensor for kind, tensor in moments._asdict().items()}


def _from_version_1(saved: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
    """Version 1 of the checkpoint numbered the trained parameters, and had one count of steps."""
    renamed = dict(saved)
    count = renamed.pop("optimizer.count")
    for index, name in enumerate(names):
        if f"optimizer.first.{index}" in renamed:
            old = (renamed.pop(f"optimizer.{kind}.{index}") for kind in ("first", "second"))
            renamed |= _named_moments(name, Moments(next(old), next(old), count))
    return renamed
