"""Model files: a network's weights, with all that is needed to rebuild its policy."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rainbowx.agent.build import build_policy
from rainbowx.agent.learner import DivergedError
from rainbowx.agent.policy import Policy
from rainbowx.config.agent import CategoricalReturns
from rainbowx.config.loading import validate
from rainbowx.config.schema import Config
from rainbowx.config.text import format_yaml, parse_yaml
from rainbowx.device.backends import find_device
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError
from rainbowx.learning.returns import Categorical
from rainbowx.learning.scaling import adopt
from rainbowx.store.files import read_arrays, write_arrays
from rainbowx.store.folder import FREE_ON_RESUME, RunFolder, differences, require_trust
from rainbowx.store.snapshots import find_model
from rainbowx.system.privacy import as_json, hidden_keys, hide_private, require_unhidden

RETURNS_PREFIX = "returns."


@dataclass(frozen=True)
class SavedModel:
    """What a model file holds. Reading it imports nothing that it names."""

    path: Path
    config: Config
    spec: ObservationSpec
    step: int
    weights: dict[str, np.ndarray]

    def policy(self, device: str = "cpu", trust_code: bool = False) -> Policy:
        kinds = (self.config.network.encoder.kind, self.config.returns.kind)
        require_trust([kind for kind in kinds if ":" in kind], self.path, trust_code)
        require_unhidden(self.config.model_dump(include={"network", "returns"}))
        with torch.random.fork_rng([]):
            policy = build_policy(self.config, self.spec)
        self.load_into(policy)
        return policy.to(find_device(device))

    def load_into(self, policy: Policy) -> None:
        """Give `policy` this model's values, also if one follows the rewards and the other not."""
        tensors = {name: torch.from_numpy(array) for name, array in self.weights.items()}
        names = [name for name in tensors if name.startswith(RETURNS_PREFIX)]
        fit = {name.removeprefix(RETURNS_PREFIX): tensors.pop(name) for name in names}
        try:
            policy.network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit this network. {error}") from None
        if isinstance(kind := self.config.returns, CategoricalReturns) and not fit:
            fit["support"] = Categorical(**kind.arguments()).support
        adopt(policy.returns, policy.network.head, fit)


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """A model file, or the latest model of a run folder."""
    path = find_model(Path(path))
    weights, details = read_arrays(path, "model")
    spec = details["observations"]
    spec |= {"frame_shape": tuple(spec["frame_shape"]), "dtype": np.dtype(spec["dtype"])}
    exact = details.get("config_yaml")
    settings = parse_yaml(exact, str(path)) if exact else details["config"]
    config = _with_private_values(validate(settings), path)
    return SavedModel(path, config, ObservationSpec(**spec), details["step"], weights)


def _with_private_values(config: Config, path: Path) -> Config:
    """A model's config, with the hidden values of the run that it lies in, if it is that run's."""
    ours = config.as_given()
    if hidden := tuple(f"{key}." for key in hidden_keys(ours)):
        folder = path.resolve().parent
        with suppress(InputError):
            run = RunFolder(folder.parent if folder.name == "snapshots" else folder).read_config()
            changed = (key for key, _, _ in differences(as_json(ours), as_json(run.as_given())))
            if all(
                f"{key}.".startswith(hidden) or FREE_ON_RESUME.fullmatch(key) for key in changed
            ):
                return run.model_copy(update={"steps": config.steps, "updates": config.updates})
    return config


def load_policy(
    path: str | os.PathLike[str], device: str = "cpu", trust_code: bool = False
) -> Policy:
    """The policy in a model file, or the latest one of a run folder: ``policy(obs) -> actions``.

    Args:
        path: A model file, or a run folder.
        device: Where the policy computes: `cpu`, `auto`, `cuda` or `cuda:i`.
        trust_code: Whether to import the custom encoder or kind of return that the model names.
            Importing runs that code, so without this such a model is refused.
    """
    return read_model(path).policy(device, trust_code)


def write_model(
    path: Path, policy: Policy, config: Config, spec: ObservationSpec, step: int
) -> None:
    settings = hide_private(config.as_given())
    details = {
        "config": as_json(settings),
        "observations": {**asdict(spec), "dtype": spec.dtype.name},
        "step": step,
    }
    if details["config"] != settings:
        details["config_yaml"] = format_yaml(settings)
    tensors = policy.network.state_dict() | policy.returns.state_dict(prefix=RETURNS_PREFIX)
    write_arrays(path, "model", finite_arrays(tensors), details)


def finite_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """The tensors as arrays. It raises if one is not finite, so that it replaces no good file."""
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise DivergedError(
                f"Training has diverged: {name} is not finite. Lower the learning rate, or look "
                "for huge or undefined rewards and observations."
            )
    return arrays
