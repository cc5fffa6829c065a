"""Updates: from a replay, through the device, and back as priorities."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from math import inf
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rainbowx.agent.policy import Policy
from rainbowx.device.backends import Backend, Work, open_backend
from rainbowx.device.staging import Inbox, Layout, Outbox
from rainbowx.errors import RunError
from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.bootstrap import Bootstrap, Double
from rainbowx.learning.objective import Ensemble, Objective, Outcome
from rainbowx.learning.optimizers import Adam, Optimizer
from rainbowx.learning.passes import Transitions
from rainbowx.learning.returns import Returns
from rainbowx.nets.network import Network
from rainbowx.replay import Batch, Replay

Precision = Literal["float32", "bfloat16"]


class DivergedError(RunError):
    """A loss, a gradient or a weight is no longer finite."""


class Learner:
    """Trains `network` on `replay`. On CUDA the whole update is one captured graph.

    Args:
        returns: How a return is represented; `network` must have its `outputs` and `cosines`.
        bootstrap: `Double()` by default.
        optimizer: `Adam()` by default.
        target_network: Whether a separate copy, moved by `update_target`, values the next state.
        lag: Updates by which priorities and figures come back late, so that the host need not
            wait for the device. It is the same on every device.
        priority_offset: Added to each error before it becomes a priority.
        device: "auto", "cpu", "cuda" or "cuda:i".
        graphs: Whether to capture the update: as a CUDA graph, or on the CPU as a tape.
        precision: "bfloat16" runs the update's networks under autocast. Weights, losses and acting
            stay in float32.
        compile: Whether `torch.compile` fuses the loss and its gradients, at the first update.
        seed: For noise, augmentation and quantile fractions.
    """

    def __init__(
        self,
        network: Network,
        returns: Returns,
        replay: Replay,
        *,
        batch_size: int = 32,
        bootstrap: Bootstrap | None = None,
        optimizer: Optimizer | None = None,
        ensemble: Ensemble | None = None,
        augmentations: Sequence[Augmentation] = (),
        target_network: bool = True,
        lag: int = 1,
        priority_offset: float = 0.0,
        device: str | torch.device | Backend = "auto",
        graphs: bool = True,
        precision: Precision = "float32",
        compile: bool = False,
        seed: int = 0,
    ) -> None:
        _check_range("batch_size", batch_size, 1)
        _check_range("lag", lag, 0)
        _check_range("priority_offset", priority_offset, 0)
        if precision not in get_args(Precision):
            raise ValueError(f"precision is {precision!r}; expected float32 or bfloat16.")
        self._lowered, self._compile = precision == "bfloat16", compile
        self._compiled: Callable[[], tuple[Outcome, Sequence[Tensor]]] | None = None
        self.backend = device if isinstance(device, Backend) else open_backend(device, graphs)
        self.replay, self.lag, self.priority_offset = replay, lag, priority_offset
        ensemble = ensemble or Ensemble()
        self.objective = Objective(
            network, returns, bootstrap or Double(), ensemble, augmentations, target_network
        ).to(self.backend.device)
        _check_fit(network, replay, self.objective.batches)
        self.policy = Policy(network, returns)
        online, target = self.objective.online, self.objective.target
        self.optimizer = optimizer or Adam()
        self.optimizer.attach([p for p in online.parameters() if p.requires_grad])
        self.generator = torch.Generator(self.backend.device).manual_seed(seed)
        self.updates = 0
        self._online_weights = [p.detach() for p in online.parameters()]
        self._target_weights = [p.detach() for p in target.parameters()]
        self._buffer_pairs = list(zip(target.buffers(), online.buffers(), strict=True))

        rows = (self.objective.batches, batch_size)
        fields = _batch_layout(rows, replay, details=any(ensemble.tasks))
        self._inbox = Inbox(self.backend, {**fields, "learning_rate": ((), np.float32)})
        self.batch = Transitions(**{name: self._inbox.tensors[name] for name in fields})
        """The latest batch, on the device."""
        self._keys = np.zeros(rows, np.int64)
        self._slot_batches = [
            [
                Batch(key=keys, **{name: slot[name][member] for name in fields})
                for member, keys in enumerate(self._keys)
            ]
            for slot in self._inbox.slots
        ]
        self._outbox = Outbox(self.backend)
        self._pending_keys: deque[np.ndarray] = deque()
        self._arrived: deque[np.ndarray] = deque()
        self._figure_names: list[str] = []
        self._run: Work | None = None

    @property
    def ready(self) -> bool:
        """Whether the replay has something to draw for every member."""
        return all(self.replay.sampleable(member) for member in range(len(self._keys)))

    def update(self, learning_rate: float, beta: float = 0.4) -> dict[str, float] | None:
        """Draw a batch and queue one update.

        Returns the figures (`loss`, `grad_norm`, `q` and more) of the update made `lag` calls ago,
        whose priorities it has just written; None for the first `lag` calls.
        """
        _check_range("learning_rate", learning_rate, 0)
        slot = self._inbox.reserve()
        for member, batch in enumerate(self._slot_batches[slot]):
            self.replay.sample(len(batch.key), beta, out=batch, member=member)
        self._check_actions(self._inbox.slots[slot]["action"])
        self._inbox.slots[slot]["learning_rate"][...] = learning_rate
        self._inbox.send()
        if self._run is None:
            self._run = self._captured()
        self._outbox.post(self._run())
        self._pending_keys.append(self._keys.copy())
        self.updates += 1
        figures = None
        # More than one is due only after loading a state that was saved under a longer lag.
        while len(self._pending_keys) > self.lag:
            figures = self._settle()
        return figures

    @torch.enable_grad()
    def work(self) -> Tensor:
        """What is captured: one update on `batch`. Gives the errors, then the figures."""
        rate = self._inbox.tensors["learning_rate"]
        if self._compiled is None:
            loss, errors, figures = self._outcome()
            norm = self.optimizer.minimize(loss, rate)
        else:
            (loss, errors, figures), gradients = self._compiled()
            norm = self.optimizer.step(gradients, rate)
        figures = {"loss": loss, "grad_norm": norm, **figures}
        self._figure_names = list(figures)
        with torch.no_grad():
            return torch.cat([errors.flatten(), torch.stack(list(figures.values()))])

    def update_target(self, rate: float = 1.0) -> None:
        """Move the target network the share `rate` of the way to the online one: 1 is a copy."""
        _check_range("rate", rate, 0, 1)
        if rate == 1:
            torch._foreach_copy_(self._target_weights, self._online_weights)
        else:
            torch._foreach_lerp_(self._target_weights, self._online_weights, rate)
        for target, online in self._buffer_pairs:
            target.copy_(online)

    def state_dict(self) -> dict[str, Tensor]:
        """Weights, moments and the priorities still in flight. `generator` is saved apart."""
        while self._outbox:
            self._arrived.append(self._outbox.collect())
        return {
            **self._live(),
            "updates": torch.tensor(self.updates),
            "pending_keys": torch.from_numpy(np.array(self._pending_keys, np.int64)),
            "pending_results": torch.from_numpy(np.array(self._arrived, np.float32)),
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore in place, so that a captured graph stays valid.

        A state that does not fit raises ValueError, and changes nothing.
        """
        live = self._live()
        _check_state(state, live)
        for name, tensor in live.items():
            tensor.copy_(state[name])
        while self._outbox:
            self._outbox.collect()
        self.updates = int(state["updates"])
        self._pending_keys = deque(state["pending_keys"].cpu().numpy().copy())
        self._arrived = deque(state["pending_results"].cpu().numpy().copy())

    def _outcome(self) -> Outcome:
        if not self._lowered:
            return self.objective(self.batch, self.generator)
        # A cached cast would outlive the capture that made it.
        with torch.autocast(self.backend.device.type, torch.bfloat16, cache_enabled=False):
            return self.objective(self.batch, self.generator)

    @torch.enable_grad()
    def _outcome_and_gradients(self) -> tuple[Outcome, Sequence[Tensor]]:
        outcome = self._outcome()
        return outcome, self.optimizer.gradients(outcome.loss)

    def _captured(self) -> Work:
        objective = self.objective
        parts = [objective, objective.bootstrap, *objective.augmentations, self.optimizer]
        if self._compile:
            # Importing the compiler takes seconds.
            from rainbowx.device.compiling import Compiled

            buffers = list(objective.buffers())
            self._compiled = Compiled(self._outcome_and_gradients, self.generator, buffers)
        # A tape cannot see into compiled code.
        if not self.backend.may_capture(parts) or (
            self._compile and self.backend.shares_host_memory
        ):
            return self.work
        return self.backend.capture(self.work, self.generator, [*self._live().values()])

    def _live(self) -> dict[str, Tensor]:
        moments = ((f"optimizer.{name}", value) for name, value in self.optimizer.state().items())
        return dict(chain(self.objective.state_dict().items(), moments))

    def _check_actions(self, actions: np.ndarray) -> None:
        # Seen as unsigned, a negative action is a very large one.
        if actions.view(np.uint64).max() >= (count := self.policy.network.actions):
            raise ValueError(f"The replay holds an action outside the network's 0 to {count - 1}.")

    def _settle(self) -> dict[str, float]:
        keys = self._pending_keys.popleft()
        result = self._arrived.popleft() if self._arrived else self._outbox.collect()
        figures = dict(zip(self._figure_names, result[keys.size :].tolist(), strict=True))
        if not np.isfinite(result).all():
            update = self.updates - len(self._pending_keys)
            raise DivergedError(
                f"The loss or its gradient is not finite at update {update:,} "
                f"(loss {figures['loss']:g}, gradient norm {figures['grad_norm']:g}). Lower the "
                "learning rate, or look for huge or undefined rewards and observations."
            )
        if self.replay.alpha > 0:
            errors = result[: keys.size].reshape(keys.shape) + self.priority_offset
            for member, own_keys in enumerate(keys):
                self.replay.update_priorities(own_keys, errors[member], member=member)
        return figures


def _batch_layout(rows: tuple[int, int], replay: Replay, details: bool) -> Layout:
    stacks = ((*rows, replay.history, *replay.frame_shape), replay.dtype)
    layout: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
        "obs": stacks,
        "next_obs": stacks,
        "action": (rows, np.int64),
        **dict.fromkeys(("reward", "discount", "weight"), (rows, np.float32)),
    }
    if details:
        layout["successor"] = stacks
        layout["rewards"] = ((*rows, replay.n_step), np.float32)
        layout["horizon"] = (rows, np.int64)
    return layout


def _check_range(name: str, value: float, least: float, most: float = inf) -> None:
    if not least <= value <= most or value == inf:
        end = "up" if most == inf else f"to {most}"
        raise ValueError(f"{name} is {value}; expected a number from {least} {end}.")


def _check_state(state: Mapping[str, Tensor], live: Mapping[str, Tensor]) -> None:
    if odd := state.keys() ^ {*live, "updates", "pending_keys", "pending_results"}:
        raise ValueError(f"The state is another kind of learner's: only one has {min(odd)}.")
    for name, tensor in live.items():
        if state[name].shape != tensor.shape:
            raise ValueError(
                f"The state's {name} has shape {tuple(state[name].shape)}; "
                f"this learner's has {tuple(tensor.shape)}."
            )


def _check_fit(network: Network, replay: Replay, batches: int) -> None:
    if (stack := (replay.history, *replay.frame_shape)) != network.input.stack_shape:
        raise ValueError(
            f"The replay holds stacks of {stack}; the network reads {network.input.stack_shape}."
        )
    if replay.members != batches:
        raise ValueError(f"The replay has members={replay.members}; this learner needs {batches}.")
