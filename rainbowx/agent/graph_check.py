"""Whether a GPU and its graphs compute what they should, on made-up transitions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rainbowx.agent.actor import Actor
from rainbowx.agent.build import build_learner, build_policy, build_replay
from rainbowx.agent.learner import Learner
from rainbowx.config.loading import amend
from rainbowx.config.schema import Config
from rainbowx.device.backends import Backend
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import RunError
from rainbowx.replay import Replay

ATARI = ObservationSpec(4, (84, 84), np.dtype(np.uint8), 6, image=True)
TRANSITIONS = 128
LEARNING_RATE = 2e-5
"""Small, because large steps magnify differences in rounding."""
TOLERANCE = 1e-2
"""Of `graph_error`. Rounding stays well below it, and a stale input or schedule goes well above."""
DEVICE_TOLERANCE = 0.15
"""Of `device_error`. By default a GPU's convolutions keep only 10 bits of each input (TF32)."""


def fill_with_noise(replay: Replay, actions: int) -> None:
    """Add short episodes of random frames, actions and rewards, which end in both ways."""
    rng = np.random.default_rng(0)
    frames = rng.random((TRANSITIONS + replay.history, *replay.frame_shape), np.float32)
    # Frames differ in brightness, so that even an untrained network tells them apart.
    frames = np.stack([frame * rng.uniform(16, 255) for frame in frames]).astype(replay.dtype)
    for step in range(TRANSITIONS):
        obs, new_frame = frames[step : step + replay.history], frames[step + replay.history]
        terminated, truncated = rng.random(2) < (0.12, 0.04)
        action, reward = rng.integers(actions), rng.uniform(-1, 1)
        replay.add(obs, action, reward, new_frame, terminated, truncated, env_ids=[0])


def sample_agent(config: Config, spec: ObservationSpec, backend: Backend) -> tuple[Learner, Actor]:
    """The agent of `config` with a small, filled replay. Equal arguments give equal agents."""
    config = amend(config, [("replay.capacity", min(config.replay.capacity, 10_000))])
    replay = build_replay(config, spec)
    fill_with_noise(replay, spec.actions)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        learner = build_learner(config, build_policy(config, spec), replay, backend)
    noisy = config.exploration.kind != "greedy"
    return learner, Actor(learner.policy, backend, config.env.count, spec.dtype, noisy, seed=0)


def graph_error(
    config: Config, spec: ObservationSpec, graphed: Backend, eager: Backend, updates: int = 20
) -> float:
    """How far the two backends part over `updates` updates and acting passes.

    It is the largest relative difference in the losses, the action values and the weights' change.
    """
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        runs = [_outcomes(config, spec, backend, updates) for backend in (graphed, eager)]
    return _largest_difference(*runs)


def device_error(
    config: Config, spec: ObservationSpec, backend: Backend, updates: int = 4
) -> float:
    """As `graph_error`, between `backend` at its default precision and the CPU."""
    runs = []
    for each in (backend, Backend()):
        with _DrawsFromTheCpu():
            runs.append(_outcomes(config, spec, each, updates))
    return _largest_difference(*runs)


class _DrawsFromTheCpu(TorchFunctionMode):
    """Gives every device the same noise, which their own generators would not."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs or not kwargs.get("generator") or "device" not in kwargs:
            return function(*args, **kwargs or {})
        on_cpu = {**kwargs, "generator": self._generator, "device": "cpu"}
        return function(*args, **on_cpu).to(kwargs["device"])


def _largest_difference(ours: list[Tensor], right: list[Tensor]) -> float:
    errors = [(a - b).norm() / b.norm() for a, b in zip(ours, right, strict=True)]
    return float(torch.stack(errors).max())


def _outcomes(
    config: Config, spec: ObservationSpec, backend: Backend, updates: int
) -> list[Tensor]:
    learner, actor = sample_agent(config, spec, backend)
    start, losses, values = _weights(learner), [], []
    for update in range(updates):
        # Every schedule moves and the target changes, so that a frozen one shows.
        fraction = update / updates
        if metrics := learner.update(LEARNING_RATE * (1 - fraction), beta=fraction):
            losses.append(metrics["loss"])
        if update % 3 == 1:
            learner.update_target()
        values.append(actor.values(learner.replay.sample(config.env.count).obs))
    if backend.recording_name and not (way := learner.describe()).startswith("replayed"):
        raise RunError(f"The update ran {way}.")
    return [torch.tensor(losses), torch.from_numpy(np.stack(values)), _weights(learner) - start]


def _weights(learner: Learner) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in learner.optimizer.parameters]).cpu()
