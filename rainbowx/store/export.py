"""A saved policy as an ONNX file. It needs the `onnx` extra."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from rainbowx import __version__
from rainbowx.agent.policy import Policy, member_values
from rainbowx.envs import readers, spaces
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import RunError
from rainbowx.store.files import write_atomically
from rainbowx.store.models import SavedModel

OPSET = 18
NOT_FOR_ACTING = {"kwargs", "eval_kwargs", "count", "workers"}


class _Greedy(nn.Module):
    action_table: Tensor

    def __init__(self, policy: Policy, actions: np.ndarray) -> None:
        super().__init__()
        self.policy = policy
        self.register_buffer("action_table", torch.from_numpy(actions))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        values = member_values(self.policy.network, self.policy.returns, obs).mean(0)
        return self.action_table.index_select(0, values.argmax(-1)), values


class _GatheredMaxPool(nn.Module):
    """`nn.AdaptiveMaxPool2d`, whose uneven windows ONNX has no operator for."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        for axis in (2, 3):
            edges = np.arange(self.size + 1) * int(x.shape[axis]) / self.size
            first, last = np.floor(edges[:-1]), np.ceil(edges[1:]) - 1
            # A narrow window repeats its last element, which leaves its maximum as it is.
            windows = np.minimum(first[:, None] + np.arange(max(last - first) + 1), last[:, None])
            gathered = x.index_select(axis, torch.tensor(windows.ravel(), dtype=torch.int64))
            x = gathered.unflatten(axis, windows.shape).amax(axis + 1)
        return x


def action_table(spec: ObservationSpec) -> np.ndarray:
    """int64 [A, ...]: each number's action. The parts of a tuple or a dict lie side by side."""

    def join(actions: Any) -> np.ndarray:
        if isinstance(actions, np.ndarray):
            return actions.astype(np.int64)
        parts = actions.values() if isinstance(actions, dict) else actions
        return np.hstack([join(part).reshape(spec.actions, -1) for part in parts])

    return join(spec.action(np.arange(spec.actions)))


def export_onnx(model: SavedModel, path: Path, trust_code: bool = False) -> ObservationSpec:
    """Write a graph from `obs` [B, history, *frame_shape] to `actions` and `values` [B, A].

    Returns the spaces that it was written for.
    """
    policy = model.policy(trust_code=trust_code)
    spec = policy.spec or model.spec
    greedy = _Greedy(policy, action_table(spec)).eval()
    for name, module in list(greedy.named_modules()):
        if isinstance(module, nn.AdaptiveMaxPool2d) and isinstance(module.output_size, int):
            greedy.set_submodule(name, _GatheredMaxPool(module.output_size))
    # The tracer would take a batch of one for a constant.
    example = torch.from_numpy(np.zeros((3, spec.history, *spec.frame_shape), spec.dtype))
    try:
        with torch.no_grad(), _quiet():
            program = torch.onnx.export(
                greedy,
                (example,),
                input_names=["obs"],
                output_names=["actions", "values"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"The network in {model.path} cannot be written as ONNX: {cause}") from error
    assert program is not None
    # The exporter's notes hold stack traces, and so the paths of this user's files.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(
        rainbowx=__version__,
        step=str(model.step),
        env=json.dumps(model.config.env.model_dump(mode="json", exclude=NOT_FOR_ACTING)),
        observations=json.dumps(spec.reader and readers.to_json(spec.reader)),
        action_space=json.dumps(spec.action_space and spaces.to_json(spec.action_space)),
    )
    write_atomically(path, program.model_proto.SerializeToString())
    return spec


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of packages that it could use, and of deprecations inside torch."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
