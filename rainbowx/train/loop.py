"""The training loop: act, learn, step and store. It writes no files."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from fractions import Fraction

import numpy as np
import torch

from rainbowx.agent.actor import Actor
from rainbowx.agent.build import build_learner, build_policy
from rainbowx.agent.exploration import epsilon_greedy, softmax
from rainbowx.agent.policy import Policy
from rainbowx.config import agent
from rainbowx.config.fields import Schedule, Unit
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import Backend
from rainbowx.device.crowding import CrowdWatch
from rainbowx.envs.pool import EnvPool, Episode, Step
from rainbowx.errors import InputError
from rainbowx.learning.scaling import ReturnsFitter, RewardStatistics
from rainbowx.store.checkpoint import Checkpoint
from rainbowx.store.models import finite_arrays, read_model
from rainbowx.system.generators import generators_state, restore_generators, seed_generators
from rainbowx.system.machine import cpu_budget
from rainbowx.train.initial import initial_replay
from rainbowx.train.restoring import restoring, saved_record
from rainbowx.train.schedules import Schedules

INPUT_BATCHES, INPUT_BATCH_SIZE = 16, 128
MOST_SAMPLING_THREADS = 8
OnUpdate = Callable[[dict[str, float] | None], None]

logger = logging.getLogger("rainbowx")


@dataclass
class Progress:
    """The loop's counters."""

    warmup_steps: int
    step: int = 0
    """Agent steps over all environments, those under way included."""
    episodes_after_warmup: int = 0
    target_periods: int = 0


class Loop:
    """The environments, the replay and the agent of one run, new or from a checkpoint.

    Users' modules may draw on the global generators, so the loop seeds and saves those too.
    `lost` says what a checkpoint could not bring back of the environments.
    """

    def __init__(
        self, config: Config, envs: EnvPool, backend: Backend, saved: Checkpoint | None = None
    ) -> None:
        self.config, self.envs, self.spec = config, envs, envs.spec
        torch.manual_seed(derive(config.seed, Stream.WEIGHTS))
        np.random.set_bit_generator(np.random.MT19937(0))  # It is the kind that can be saved.
        seed_generators(derive(config.seed, Stream.WEIGHTS))
        self.policy = build_policy(config, self.spec)
        if saved is None and config.initial.model:
            read_model(config.initial.model).load_into(self.policy)
        self.replay = initial_replay(config, self.spec) if saved is None else saved.replay
        self._on_cpu, self._crowd = backend.device.type == "cpu", CrowdWatch()
        self._threaded = self._on_cpu and torch.get_num_threads() > 1
        spare_threads = min(MOST_SAMPLING_THREADS, cpu_budget())
        self.replay.threads = torch.get_num_threads() if self._on_cpu else spare_threads
        self.learner = build_learner(config, self.policy, self.replay, backend)
        if config.deterministic and not self._on_cpu:
            _check_deterministic(self.policy)
        noisy, seed = config.exploration.kind != "greedy", derive(config.seed, Stream.ACTOR)
        self.actor = Actor(self.policy, backend, envs.count, self.spec.dtype, noisy, seed)
        self._rng = np.random.default_rng(derive(config.seed, Stream.EXPLORATION))
        self.progress = Progress(max(0, config.learning.warmup_steps - len(self.replay)))
        ratio = config.learning.steps_per_update
        self._ratio = ratio if isinstance(ratio, str) else Fraction(ratio).limit_denominator(1000)
        self._rewards = RewardStatistics(envs.count, config.learning.gamma)
        self.schedules = Schedules(config)
        self.lost: dict[str, list] = {}
        if saved is not None:
            with restoring(saved):
                self._restore(saved)
        fitted = self.policy.returns.unit is not None
        self._fitter = ReturnsFitter(self.policy.returns, self._rewards) if fitted else None

    def advance(self, on_update: OnUpdate = lambda metrics: None) -> list[Episode]:
        """Step every environment once, and make the updates that this earns.

        With a lag, the updates run while the environments step, and so do not see that step.
        Returns the episodes that ended.
        """
        choose_actions = self._start_acting()
        self.progress.step += self.envs.count
        if self.config.learning.lag and not self._on_cpu:
            # A GPU would sit idle while the host sent the actions and sampled the next batch.
            self._learn(on_update, at_most=1)
        actions = choose_actions()
        self.envs.send(actions)
        if self.config.learning.lag:
            self._learn(on_update)
            return self._store(actions, self.envs.receive())
        episodes = self._store(actions, self.envs.receive())
        self._learn(on_update)
        return episodes

    def clock(self, unit: Unit) -> int:
        return self.progress.step if unit == "steps" else self.learner.updates

    def scheduled(self, schedule: Schedule) -> float:
        """The schedule's value now."""
        return self.schedules.value(schedule, self.clock(schedule.unit), self.progress.warmup_steps)

    @property
    def epsilon(self) -> float:
        exploration = self.config.exploration
        if exploration.random_warmup and self.progress.step < self.progress.warmup_steps:
            return 1.0
        if isinstance(exploration, agent.EpsilonExploration):
            return self.scheduled(exploration.epsilon)
        return 0.0

    def checkpoint(self) -> Checkpoint:
        generators = {name: g.get_state().numpy() for name, g in self._generators().items()}
        arrays = {
            "learner": finite_arrays(self.learner.state_dict()),
            "envs": self.envs.state(),
            "generators": generators,
            "global_generators": generators_state(),
            "rewards": {"statistics": self._rewards.state()},
        }
        details = {"progress": asdict(self.progress), "rng": self._rng.bit_generator.state}
        details["schedules"] = self.schedules.held
        return Checkpoint(arrays, details, self.replay)

    def _start_acting(self) -> Callable[[], np.ndarray]:
        """Queue the acting pass, and return a function that waits for it and gives the actions."""
        exploration, epsilon = self.config.exploration, self.epsilon
        actor, rng = self.actor, self._rng
        if epsilon == 1:
            return lambda: rng.integers(self.spec.actions, size=self.envs.count)
        actor.send(self.envs.obs)
        if isinstance(exploration, agent.SoftmaxExploration):
            temperature = self.scheduled(exploration.temperature)
            return lambda: softmax(actor.receive(), temperature, rng)
        return lambda: epsilon_greedy(actor.receive(), epsilon, rng)

    def _store(self, actions: np.ndarray, step: Step) -> list[Episode]:
        if self.config.learning.enabled:
            self.replay.add(
                step.obs, actions, step.reward, step.next_obs, step.terminated, step.truncated
            )
            if self._fitter:
                self._rewards.add_step(step.reward, step.terminated)
        if self.progress.step > self.progress.warmup_steps:
            self.progress.episodes_after_warmup += len(step.games)
        return step.games

    def _updates_earned(self) -> int:
        ratio, progress = self._ratio, self.progress
        if isinstance(ratio, str):
            earned = progress.episodes_after_warmup
        else:
            earned = (progress.step - progress.warmup_steps) * ratio.denominator // ratio.numerator
        return min(earned, self.config.updates or earned)

    def _learn(self, on_update: OnUpdate, at_most: int | None = None) -> None:
        config, learner = self.config, self.learner
        owed = self._updates_earned() - learner.updates
        if owed <= 0 or not learner.ready:
            return
        if not learner.updates:
            self._begin_learning()
        if self._fitter:
            online, target = learner.objective.online.network, learner.objective.target.network
            self._fitter.follow(online, target, lambda: self.replay.sample(INPUT_BATCH_SIZE).obs)
        for _ in range(at_most or owed):
            rate = self.scheduled(config.optimizer.learning_rate)
            # The first update also records or compiles, on one thread.
            with self._crowd.watching() if learner.updates and self._threaded else nullcontext():
                metrics = learner.update(rate, self.scheduled(config.replay.beta))
            if not isinstance(target := config.target, agent.NoTarget):
                periods = self.clock(target.unit) // target.period
                if periods > self.progress.target_periods:
                    learner.update_target(target.rate if target.kind == "polyak" else 1.0)
                self.progress.target_periods = periods
            on_update(metrics)

    def _begin_learning(self) -> None:
        config = self.config
        if config.target.kind != "none" and config.target.unit == "steps":
            self.progress.target_periods = self.progress.warmup_steps // config.target.period
        if (config.network.centered or config.network.ranged) and not config.initial.model:
            self._fit_input()
            self.learner.update_target()

        if config.initial.replay and self._fitter:
            for _ in range(INPUT_BATCHES):
                self._rewards.add_rewards(self.replay.sample(INPUT_BATCH_SIZE).reward.tolist())

    def _fit_input(self) -> None:
        layer = self.policy.network.input
        batches = (self.replay.sample(INPUT_BATCH_SIZE).obs[:, -1] for _ in range(INPUT_BATCHES))
        summaries = [(obs.mean(0, dtype=float), obs.min(0), obs.max(0)) for obs in batches]
        means, lows, highs = torch.from_numpy(np.array(summaries, float)).unbind(1)
        if layer.center is not None:
            # A whole-numbered centre leaves a still background at exactly zero.
            whole = self.spec.image and self.spec.dtype == np.uint8
            layer.set_center(means.mean(0).round() if whole else means.mean(0))
        if layer.gain is not None:
            width = highs.amax(0) - lows.amin(0)
            if self.spec.image and self.spec.bounds is None:
                # A pixel that has been still so far may later vary as much as any other.
                width = width.where(width > 0, width.max())
            layer.set_range(width)

    def _generators(self) -> dict[str, torch.Generator]:
        device = self.learner.backend.device
        generators = {
            f"learner.{device.type}": self.learner.generator,
            f"actor.{device.type}": self.actor.generator,
            "global.cpu": torch.default_generator,
        }
        if device.type == "cuda":
            generators["global.cuda"] = torch.cuda.default_generators[device.index]
        return generators

    def _restore(self, saved: Checkpoint) -> None:
        self.progress = saved_record(saved, "progress", Progress)
        self._rng.bit_generator.state = saved.details["rng"]
        if "rewards" in saved.arrays:  # Version 1 had none, and no run of it needs them.
            self._rewards.restore(saved.arrays["rewards"]["statistics"])
        state = {name: torch.from_numpy(array) for name, array in saved.arrays["learner"].items()}
        self.learner.load_state_dict(state)
        self._restore_environments(saved.arrays["envs"])  # They may draw on torch's generator.
        for name, generator in self._generators().items():
            if name in saved.arrays["generators"]:
                generator.set_state(torch.from_numpy(saved.arrays["generators"][name]))
            else:  # Saved on another kind of device, whose generators work differently.
                step = self.progress.step
                generator.manual_seed(derive(generator.initial_seed(), Stream.LEARNER, step))
        if "global_generators" in saved.arrays:  # Version 1 had none.
            restore_generators(**saved.arrays["global_generators"])
        self.schedules.resume(saved.details, self.clock, self.progress.warmup_steps)

    def _restore_environments(self, state: Mapping[str, np.ndarray]) -> None:
        differs = "From here the run may differ from one that was never stopped."
        if failed := self.envs.restore(state):
            self.lost["episodes"] = failed
            message = "Environments %s could not be restored, and start a new episode. %s"
            logger.warning(message, ", ".join(map(str, failed)), differs)
        if names := self.envs.lost_attributes:
            self.lost["attributes"] = names
            message = "State that the environments keep between episodes may be lost: %s. %s"
            logger.warning(message, ", ".join(names), differs)


def _check_deterministic(policy: Policy) -> None:
    """Torch refuses an operation only when it runs, which would be after the whole warm-up."""
    network = policy.network
    obs = torch.zeros(1, *network.input.stack_shape, device=policy.device)
    weights = [weight for weight in network.encoders[0].parameters() if weight.requires_grad]
    try:
        if weights:
            torch.autograd.grad(network.encode(obs, 0)[0].sum(), weights, allow_unused=True)
    except RuntimeError as error:
        if "deterministic" not in str(error):
            raise
        cause = str(error).partition(", but you set")[0]
        raise InputError(f"deterministic is true, but in the encoder {cause}.") from error
