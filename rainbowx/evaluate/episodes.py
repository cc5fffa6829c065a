"""Scoring a policy on whole episodes, with separate environments and random generators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from rainbowx.agent.actor import Actor
from rainbowx.agent.exploration import epsilon_greedy
from rainbowx.agent.policy import Policy
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import open_backend
from rainbowx.envs.pool import EnvPool, probe, remembers_episodes
from rainbowx.envs.settings import AtariSettings, EnvSettings, GymSettings
from rainbowx.envs.workers.parallel import env_factory
from rainbowx.evaluate.playing import MAX_HORIZON_STEPS, Episodes, Horizon, Scores
from rainbowx.system.generators import forked_generators
from rainbowx.system.privacy import shareable

MAX_ENVIRONMENTS = 32
MIN_HORIZON_STEPS = 200
BUDGET_PER_ENDLESS_STEP = 10
"""An evaluation of endless episodes takes one step for this many of the run's budget."""
TRIAL_STEPS = 200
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
    horizon: Horizon | None = None
    """For an environment without a time limit. It applies only if `max_steps` is None."""

    @classmethod
    def of(cls, config: Config) -> "Protocol":
        """It makes a Gymnasium environment once, to find its time limit."""
        env, evaluation = config.env.settings(evaluation=True), config.evaluation
        noise = evaluation.noise and config.network.noisy
        limit, horizon = evaluation.max_steps, None
        if isinstance(env, GymSettings):
            limit = min(filter(None, (limit, env_factory(env).time_limit)), default=None)
            steps = (config.steps or config.updates or 0) // BUDGET_PER_ENDLESS_STEP
            steps = min(max(steps // evaluation.episodes, MIN_HORIZON_STEPS), MAX_HORIZON_STEPS)
            horizon = None if limit else Horizon(steps)
        return cls(env, evaluation.epsilon, noise, limit, horizon)

    def describe(self) -> dict[str, Any]:
        """A flat dict for JSON, without the settings that matter only in training."""
        env = shareable(asdict(self.env))
        for name in ("reward_clip", "life_terminal", "max_steps", "layout"):
            env.pop(name, None)
        return {**env, "epsilon": self.epsilon, "noise": self.noise, "max_steps": self.max_steps}


def play_episodes(
    policy: Policy | None,
    protocol: Protocol,
    episodes: int,
    seed: int,
    *,
    played: int = 0,
    member: int | None = None,
    workers: int = 0,
    render: bool = False,
    watch: Callable[[EnvPool, np.ndarray], object] | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Scores:
    """Play exactly `episodes` episodes, at random if there is no policy.

    Each environment plays one episode, so short episodes are no likelier to count than long ones.
    But copies of an environment that moves to its next case at each reset would all play the first.
    So one copy of it plays every episode, after skipping those that earlier calls have `played`.

    Before every step, `watch` is given the returns so far, and `progress` the numbers of episodes
    and steps. Either may raise to abandon the rest.
    """
    scores, horizon = Scores([], []), protocol.horizon
    rng = np.random.default_rng(seed)
    steps = 0

    def choose(obs: np.ndarray) -> np.ndarray:
        nonlocal steps
        steps += len(obs)
        if values is None or protocol.epsilon == 1:
            return rng.integers(pool.spec.actions, size=len(obs))
        return epsilon_greedy(values(obs), protocol.epsilon, rng)

    def before_step(current: Episodes) -> None:
        if watch is not None:
            watch(current.pool, current.returns)
        if progress is not None:
            progress(len(scores.returns) + int(np.count_nonzero(~current.unfinished)), steps)

    with _own_generators(seed):
        trial = min(protocol.max_steps or TRIAL_STEPS, TRIAL_STEPS)
        in_turn = played + episodes > 1 and remembers_episodes(protocol.env, trial)
        width = 1 if in_turn else min(MAX_ENVIRONMENTS, episodes)
        values = None if policy is None else _value_function(policy, protocol, member, seed, width)
        while (first := len(scores.returns)) < episodes:
            count, processes = min(width, episodes - first), 0 if in_turn else workers
            # A reset after the last episode might ask for a case that does not exist.
            pool = EnvPool(
                protocol.env, count, (seed, first + 1), processes, render, autoreset=False
            )
            with pool:
                for resets in [played, *[1] * (episodes - 1)] if in_turn else [0]:
                    for _ in range(resets):
                        pool.reset()
                    current = Episodes(pool, choose, before_step)
                    if horizon is None or protocol.max_steps:
                        current.play_until(protocol.max_steps)
                    else:
                        horizon = current.play_to(horizon)
                    scores += current.scores()
    return scores


def play_for(steps: int, play: Callable[[int, int, int], Scores], seed: int) -> Scores:
    """Call ``play(episodes, seed, played)`` until `steps` steps have been played.

    Every episode that starts is finished and counted. Dropping the one that crosses the budget
    would favour short episodes, so the budget may be overrun.
    """
    scores = Scores([], [])
    while (left := steps - sum(scores.lengths)) > 0:
        played = len(scores.lengths)
        # The count at most doubles, so that a few short episodes cannot start many long ones.
        episodes = min(played, left // max(scores.lengths, default=1))
        scores += play(max(1, episodes), derive(seed, Stream.EVALUATION, played), played)
    return scores


@contextmanager
def _own_generators(seed: int) -> Iterator[None]:
    """A user's environment or module may use a global generator, which training also uses."""
    with torch.random.fork_rng([]), forked_generators(seed):
        torch.default_generator.manual_seed(seed)
        yield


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


def held_states(config: Config) -> np.ndarray:
    """The run's fixed states [N, history, *frame_shape], which a random policy visits."""
    seed, states = derive(config.seed, Stream.HELD_STATES), []
    rng = np.random.default_rng(seed)
    with _own_generators(seed), EnvPool(config.env.settings(evaluation=True), 1, seed) as pool:
        for _ in range(config.evaluation.states):
            states.append(pool.obs[0].copy())
            pool.send(rng.integers(pool.spec.actions, size=1))
            pool.receive()
    return np.array(states)


def mean_best_value(policy: Policy, states: np.ndarray) -> float:
    batches = np.split(states, range(STATES_PER_BATCH, len(states), STATES_PER_BATCH))
    with _own_generators(0):
        return float(np.concatenate([policy.values(batch).max(1) for batch in batches]).mean())
