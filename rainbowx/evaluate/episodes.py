"""Scoring a policy on whole episodes, with separate environments and random generators."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from rainbowx.agent.actor import Actor
from rainbowx.agent.exploration import epsilon_greedy
from rainbowx.agent.policy import Policy
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import open_backend
from rainbowx.envs.pool import EnvPool, probe
from rainbowx.envs.settings import AtariSettings, EnvSettings, GymSettings
from rainbowx.system.privacy import shareable

MAX_ENVIRONMENTS = 32
GYM_STEP_LIMIT = 100_000
"""Ends an episode in an environment that has no time limit."""
STATES_PER_BATCH = 64
MAX_CACHED_STATES = 1 << 16

Values = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Protocol:
    """Everything that a score depends on, except the policy and the seed."""

    env: EnvSettings
    epsilon: float
    noise: bool
    max_steps: int | None

    @classmethod
    def of(cls, config: Config) -> "Protocol":
        env, evaluation = config.env.settings(evaluation=True), config.evaluation
        limit = (env.max_steps or GYM_STEP_LIMIT) if isinstance(env, GymSettings) else None
        noise = evaluation.noise and config.network.noisy
        return cls(env, evaluation.epsilon, noise, evaluation.max_steps or limit)

    def describe(self) -> dict[str, Any]:
        """A flat dict for JSON, without the settings that matter only in training."""
        env = shareable(asdict(self.env))
        for name in ("reward_clip", "life_terminal", "max_steps", "layout"):
            env.pop(name, None)
        return {**env, "epsilon": self.epsilon, "noise": self.noise, "max_steps": self.max_steps}


@dataclass(frozen=True)
class Scores:
    """The raw return and the length in steps of each episode."""

    returns: list[float]
    lengths: list[int]
    truncated_at: list[int] = field(default_factory=list)
    """The lengths of the episodes that a limit cut short."""

    def __add__(self, other: "Scores") -> "Scores":
        truncated_at = self.truncated_at + other.truncated_at
        return Scores(self.returns + other.returns, self.lengths + other.lengths, truncated_at)

    def summary(self) -> dict[str, Any]:
        return {
            "mean": fmean(self.returns),
            "std": stdev(self.returns) if len(self.returns) > 1 else 0.0,
            "min": min(self.returns),
            "max": max(self.returns),
            "returns": self.returns,
            "lengths": self.lengths,
            "truncated_at": self.truncated_at,
        }


def play_episodes(
    policy: Policy | None,
    protocol: Protocol,
    episodes: int,
    seed: int,
    *,
    member: int | None = None,
    workers: int = 0,
    render: bool = False,
    watch: Callable[[EnvPool, np.ndarray], object] | None = None,
) -> Scores:
    """Play exactly `episodes` episodes, at random if there is no policy.

    Each environment plays one episode, so short episodes are no likelier to count than long ones.
    `watch` is called before every step with the returns so far, and may raise to abandon the rest.
    """
    scores = Scores([], [])
    rng = np.random.default_rng(seed)
    width = min(MAX_ENVIRONMENTS, episodes)
    values = None if policy is None else _value_function(policy, protocol, member, seed, width)

    def choose(pool: EnvPool, playing: np.ndarray) -> np.ndarray:
        if values is None or protocol.epsilon == 1:
            return rng.integers(pool.spec.actions, size=np.count_nonzero(playing))
        return epsilon_greedy(values(pool.obs[playing]), protocol.epsilon, rng)

    for first in range(0, episodes, MAX_ENVIRONMENTS):
        count = min(MAX_ENVIRONMENTS, episodes - first)
        with EnvPool(protocol.env, count, (seed, first + 1), min(workers, count), render) as pool:
            scores += _play_one_each(pool, choose, protocol.max_steps, watch)
    return scores


def play_for(steps: int, play: Callable[[int, int], Scores], seed: int) -> Scores:
    """Call ``play(episodes, seed)`` until `steps` steps have been played.

    Every episode that starts is finished and counted. Dropping the one that crosses the budget
    would favour short episodes, so the budget may be overrun.
    """
    scores = Scores([], [])
    while (left := steps - sum(scores.lengths)) > 0:
        # The count at most doubles, so that a few short episodes cannot start many long ones.
        episodes = min(len(scores.lengths), left // max(scores.lengths, default=1))
        scores += play(max(1, episodes), derive(seed, Stream.EVALUATION, len(scores.lengths)))
    return scores


def _value_function(
    policy: Policy, protocol: Protocol, member: int | None, seed: int, width: int
) -> Values:
    if policy.device.type == "cuda":
        # The batch keeps its width as episodes end, since cuDNN would tune itself for each new one.
        backend, dtype = open_backend(policy.device, policy.use_graphs), probe(protocol.env).dtype
        noise_seed = seed if protocol.noise else None
        return Actor(policy, backend, width, dtype, protocol.noise, noise_seed, member).values
    noise = torch.Generator().manual_seed(seed) if protocol.noise else None
    values = partial(policy.values, member=member, noise=noise)
    worthwhile = isinstance(protocol.env, AtariSettings) and noise is None
    return _cached(values) if worthwhile and policy.is_repeatable() else values


def _cached(values: Values) -> Values:
    """Skips the network for repeated observations. The longest episodes are stuck in a loop."""
    known: dict[int, np.ndarray] = {}

    def recall(obs: np.ndarray) -> np.ndarray:
        if len(known) > MAX_CACHED_STATES:
            known.clear()
        keys = [hash(stack.tobytes()) for stack in obs]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            known.update(zip(new, values(obs[list(new.values())]), strict=True))
        return np.array([known[key] for key in keys])

    return recall


def _play_one_each(
    pool: EnvPool,
    choose: Callable[[EnvPool, np.ndarray], np.ndarray],
    max_steps: int | None,
    watch: Callable[[EnvPool, np.ndarray], object] | None,
) -> Scores:
    returns, lengths = np.zeros(pool.count), np.zeros(pool.count, int)
    playing, actions = np.ones(pool.count, bool), np.zeros(pool.count, np.int64)
    truncated = np.ones(pool.count, bool)
    while playing.any() and lengths.max() != max_steps:
        if watch is not None:
            watch(pool, returns)
        actions[playing] = choose(pool, playing)
        pool.send(actions, playing)
        step = pool.receive()
        returns += step.reward
        lengths += playing
        for episode in step.games:
            returns[episode.env], playing[episode.env] = episode.score, False
            truncated[episode.env] = not step.terminated[episode.env]
    return Scores(returns.tolist(), lengths.tolist(), lengths[truncated].tolist())


def held_states(config: Config) -> np.ndarray:
    """The run's fixed states [N, history, *frame_shape], which a random policy visits."""
    seed, states = derive(config.seed, Stream.HELD_STATES), []
    rng = np.random.default_rng(seed)
    with EnvPool(config.env.settings(evaluation=True), 1, seed) as pool:
        for _ in range(config.evaluation.states):
            states.append(pool.obs[0].copy())
            pool.send(rng.integers(pool.spec.actions, size=1))
            pool.receive()
    return np.array(states)


def mean_best_value(policy: Policy, states: np.ndarray) -> float:
    batches = np.split(states, range(STATES_PER_BATCH, len(states), STATES_PER_BATCH))
    return float(np.concatenate([policy.values(batch).max(1) for batch in batches]).mean())
