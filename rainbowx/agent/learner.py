"""Updates: from a batch source, through the device, and back as priorities."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from math import inf
from operator import attrgetter
from typing import Any, NoReturn, get_args

import numpy as np
import torch
from torch import Tensor

from rainbowx.agent.learner_state import load_named_tensors, named_tensors
from rainbowx.agent.policy import Policy
from rainbowx.agent.sources import BatchSource, ReplaySource
from rainbowx.config import agent as settings
from rainbowx.device.backends import Backend, open_backend
from rainbowx.device.executor import Executor
from rainbowx.device.staging import Inbox, Outbox
from rainbowx.errors import RunError
from rainbowx.learning.augmentation import Augmentation
from rainbowx.learning.bootstrap import Bootstrap, Double
from rainbowx.learning.decay import Decaying
from rainbowx.learning.objective import Ensemble, Objective, Update
from rainbowx.learning.optimizers import Adam, Optimizer
from rainbowx.learning.returns import Returns
from rainbowx.learning.target_network import TargetUpdate
from rainbowx.nets.network import Network
from rainbowx.replay import Batch, Replay

_LEARNING = settings.LearningSettings.model_construct()
_REPLAY = settings.ReplaySettings.model_construct()
_BOOKKEEPING = ("updates", "pending_keys", "pending_results")


class DivergedError(RunError):
    """A loss, a gradient or a weight is no longer finite."""


def _attribute_of(holder: str, name: str, description: str) -> Any:
    """A property that reads and writes an attribute of one of the learner's parts."""

    def write(learner: "Learner", value: Any) -> None:
        setattr(getattr(learner, holder), name, value)

    return property(attrgetter(f"{holder}.{name}"), write, doc=description)


class Learner:
    """Trains a network on batches from a replay.

    Any change to its parts takes effect at the next update, as it would in eager PyTorch.

    Args:
        network: The online network. It is moved to the device.
        returns: How a return is represented. The network must have its `outputs` and `cosines`.
        replay: A `Replay`, or any other `rainbowx.agent.sources.BatchSource`.
        batch_size: The transitions that each member draws from a `Replay` for an update.
        bootstrap: How the next state is valued; `Double()` by default.
        optimizer: `Adam()` by default.
        ensemble: How the network's members learn together, and their auxiliary tasks.
        augmentations: Applied to the observations of each batch, in order.
        target_network: Whether a separate copy, moved by `update_target`, values the next state.
        lag: The updates by which priorities and metrics come back late, so that the host need not
            wait for the device. It is the same on every device.
        priority_offset: Added to each error before it becomes a priority in a `Replay`.
        device: "auto", "cpu", "cuda" or "cuda:i".
        graphs: Whether to record the update: as a CUDA graph, or on the CPU as a tape.
        kernels: Whether the CPU uses the C++ kernels.
        precision: "bfloat16" runs the update's networks under autocast. Weights, losses and acting
            stay in "float32".
        compile: Whether `torch.compile` fuses the loss and its gradients, at the first update.
        seed: For noise, augmentation and quantile fractions.

    Attributes:
        policy: Acts with the online network.
        updates: The number of updates so far.
    """

    objective = _attribute_of("work", "objective", "The online and target models, and the loss.")
    optimizer = _attribute_of("work", "optimizer", "The optimiser.")
    generator = _attribute_of("work", "generator", "The source of the updates' randomness.")
    batch = _attribute_of("work", "batch", "The latest batch, on the device.")
    replay = _attribute_of("source", "replay", "The replay that batches are drawn from.")
    priority_offset = _attribute_of("source", "priority_offset", "Added to each error.")

    def __init__(
        self,
        network: Network,
        returns: Returns,
        replay: Replay | BatchSource,
        *,
        batch_size: int = _LEARNING.batch_size,
        bootstrap: Bootstrap | None = None,
        optimizer: Optimizer | Decaying | None = None,
        ensemble: Ensemble | None = None,
        augmentations: Sequence[Augmentation] = (),
        target_network: bool = True,
        lag: int = _LEARNING.lag,
        priority_offset: float = _REPLAY.priority_offset,
        device: str | torch.device | Backend = "auto",
        graphs: bool = True,
        kernels: bool = True,
        precision: settings.Precision = "float32",
        compile: bool = False,
        seed: int = 0,
    ) -> None:
        _check_range("batch_size", batch_size, 1)
        _check_range("lag", lag, 0)
        _check_range("priority_offset", priority_offset, 0)
        if precision not in get_args(settings.Precision):
            raise ValueError(f"precision is {precision!r}; expected float32 or bfloat16.")
        self.backend = device if isinstance(device, Backend) else open_backend(device, graphs)
        ensemble = ensemble or Ensemble()
        objective = Objective(
            network, returns, bootstrap or Double(), ensemble, augmentations, target_network
        )
        if isinstance(replay, Replay):
            replay = ReplaySource(replay, batch_size, any(ensemble.tasks), priority_offset)
        self.source, self.lag, self.updates = replay, lag, 0
        _check_fit(self.source, network, objective.batches)
        self.policy = Policy(network, returns, kernels)

        fields = self.source.layout
        self._inbox = Inbox(self.backend, {**fields, "learning_rate": ((), np.float32)})
        self._host_batches = [Batch(**{f: slot[f] for f in fields}) for slot in self._inbox.slots]
        self.work = Update(
            objective.to(self.backend.device),
            optimizer or Adam(),
            Batch(**{name: self._inbox.tensors[name] for name in fields}),
            self._inbox.tensors["learning_rate"],
            torch.Generator(self.backend.device).manual_seed(seed),
            precision,
        )
        self.work.prepare()
        self._executor = Executor(self.work, self.backend, kernels, _compile if compile else None)
        self._target_update: tuple[int, TargetUpdate] | None = None
        self._outbox = Outbox(self.backend)
        self._pending: deque[tuple[np.ndarray, list[str]]] = deque()
        """The keys and the metrics' names of each update whose result has not been used yet."""
        self._arrived: deque[np.ndarray] = deque()

    @property
    def ready(self) -> bool:
        """Whether there is something to draw for every member."""
        return self.source.ready

    def update(self, learning_rate: float, beta: float = 0.4) -> dict[str, float] | None:
        """Draw a batch and queue one update.

        Args:
            learning_rate: The step size of this update.
            beta: The exponent of the importance weights.

        Returns:
            The metrics (`loss`, `grad_norm`, `q` and more) of the update made `lag` calls ago,
            whose priorities it has just written. None for the first `lag` calls.
        """
        _check_range("learning_rate", learning_rate, 0)
        slot = self._inbox.reserve()
        batch = self._host_batches[slot]
        self.source.fill(batch, beta)
        # Seen as unsigned, a negative action is a very large one.
        if batch.action.view(np.uint64).max() >= (count := self.policy.network.actions):
            raise ValueError(f"The replay holds an action outside the network's 0 to {count - 1}.")
        self._inbox.slots[slot]["learning_rate"][...] = learning_rate
        self._inbox.send()
        self._outbox.post(self._executor())
        # A recording writes to the weights unseen, but autograd must still notice the change.
        torch.autograd.graph.increment_version(self.work.optimizer.parameters)
        self._pending.append((batch.key.copy(), self.work.metric_names))
        self.updates += 1
        metrics = None
        # More than one is due only if the lag has become shorter.
        while len(self._pending) > self.lag:
            metrics = self._use_oldest_result()
        return metrics

    def update_target(self, rate: float = 1.0) -> None:
        """Move the target network towards the online one.

        Args:
            rate: The fraction of the way to go, τ. At 1 the target becomes a copy.
        """
        _check_range("rate", rate, 0, 1)
        self._executor.refresh()
        if self._target_update is None or self._target_update[0] != self._executor.changes:
            update = TargetUpdate(self.objective.target, self.objective.online)
            self._target_update = (self._executor.changes, update)
        self._target_update[1](rate)

    def describe(self) -> str:
        """How the update runs and, if that is a slow way, why."""
        return self._executor.describe()

    def state_dict(self) -> dict[str, Tensor]:
        """The weights, the moments and the priorities still in flight, but not `generator`."""
        self._executor.refresh()
        while self._outbox:
            self._arrived.append(self._outbox.collect())
        # Results differ in length only if a part that logs metrics was replaced between them.
        length = min(map(len, self._arrived), default=0)
        results = np.array([result[:length] for result in self._arrived], np.float32)
        return {
            **named_tensors(self.work),
            "updates": torch.tensor(self.updates),
            "pending_keys": torch.from_numpy(np.array([k for k, _ in self._pending], np.int64)),
            "pending_results": torch.from_numpy(results),
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore a state in place. If it does not fit, raise ValueError and change nothing.

        Args:
            state: What `state_dict` gave.
        """
        if missing := [name for name in _BOOKKEEPING if name not in state]:
            raise ValueError(f"The state is not a learner's: it has no {missing[0]}.")
        self._executor.refresh()
        load_named_tensors(self.work, {k: v for k, v in state.items() if k not in _BOOKKEEPING})
        while self._outbox:
            self._outbox.collect()
        self.updates = int(state["updates"])
        self._pending = deque((keys, []) for keys in state["pending_keys"].cpu().numpy().copy())
        self._arrived = deque(state["pending_results"].cpu().numpy().copy())

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            "A Learner cannot be copied or pickled, since it holds memory on its device. "
            "Build another, and give it this one's state_dict()."
        )

    def _use_oldest_result(self) -> dict[str, float]:
        keys, names = self._pending.popleft()
        result = self._arrived.popleft() if self._arrived else self._outbox.collect()
        # A state does not keep the names of its pending metrics.
        names = names or self.work.metric_names
        metrics = dict(zip(names, result[keys.size :].tolist(), strict=False))
        if not np.isfinite(result).all():
            raise DivergedError(
                f"The loss or its gradient is not finite at update "
                f"{self.updates - len(self._pending):,} (loss {metrics['loss']:g}, gradient norm "
                f"{metrics['grad_norm']:g}). Lower the learning rate, or look for huge or "
                "undefined rewards and observations."
            )
        self.source.feed_back(keys, result[: keys.size].reshape(keys.shape))
        return metrics


def _compile(update: Update) -> Callable[[], Tensor]:
    from rainbowx.device.compiling import CompiledUpdate  # Importing the compiler takes seconds.

    return CompiledUpdate(update)


def _check_range(name: str, value: float, least: float, most: float = inf) -> None:
    if not least <= value <= most or value == inf:
        end = "up" if most == inf else f"to {most}"
        raise ValueError(f"{name} is {value}; expected a number from {least} {end}.")


def _check_fit(source: BatchSource, network: Network, batches: int) -> None:
    members, _, *stack = source.layout["obs"][0]
    if tuple(stack) != (expected := network.input.stack_shape):
        raise ValueError(
            f"The replay holds stacks of {tuple(stack)}; the network reads {expected}."
        )
    if members != batches:
        raise ValueError(f"The replay has members={members}; this learner needs {batches}.")
