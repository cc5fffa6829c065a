"""Scoring a policy on whole games, in environments and with randomness of its own."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from rainbowx.agent.exploration import epsilon_greedy
from rainbowx.agent.policy import Policy
from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import AtariSettings, EnvSettings, GymSettings

MOST_ENVIRONMENTS = 32
GYM_STEP_LIMIT = 100_000
"""Stops a game in an environment that has no limit of its own."""
STATES_A_PASS = 64
MOST_REMEMBERED_STATES = 1 << 16

Values = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Protocol:
    """All that a score depends on, but for the policy and the seed."""

    env: EnvSettings
    epsilon: float
    noise: bool
    max_steps: int | None

    @classmethod
    def of(cls, config: Config) -> "Protocol":
        env, own = config.env.settings(evaluation=True), config.evaluation
        limit = (env.max_steps or GYM_STEP_LIMIT) if isinstance(env, GymSettings) else None
        return cls(env, own.epsilon, own.noise and config.network.noisy, own.max_steps or limit)

    def describe(self) -> dict[str, Any]:
        """Flat and ready for JSON. What shapes only the training signal is left out."""
        env = asdict(self.env)
        for name in ("reward_clip", "life_terminal", "max_steps"):
            env.pop(name, None)
        return {**env, "epsilon": self.epsilon, "noise": self.noise, "max_steps": self.max_steps}


@dataclass(frozen=True)
class Scores:
    """The raw return and the length in steps of each game."""

    returns: list[float]
    lengths: list[int]

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.returns + other.returns, self.lengths + other.lengths)

    def summary(self) -> dict[str, Any]:
        return {
            "mean": fmean(self.returns),
            "std": stdev(self.returns) if len(self.returns) > 1 else 0.0,
            "min": min(self.returns),
            "max": max(self.returns),
            "returns": self.returns,
            "lengths": self.lengths,
        }


def play_games(
    policy: Policy | None,
    protocol: Protocol,
    games: int,
    seed: int,
    *,
    member: int | None = None,
    workers: int = 0,
    render: bool = False,
    watch: Callable[[EnvPool, np.ndarray], None] | None = None,
) -> Scores:
    """Play exactly `games` games, at random if there is no policy.

    Each environment plays one game, so short games are no likelier to count than long ones.
    `watch` is called before every step with the returns so far, and may raise to abandon the games.
    """
    scores = Scores([], [])
    rng = np.random.default_rng(seed)
    values = None if policy is None else _value_function(policy, protocol, member, seed)

    def choose(pool: EnvPool, playing: np.ndarray) -> np.ndarray:
        if values is None or protocol.epsilon == 1:
            return rng.integers(pool.spec.actions, size=np.count_nonzero(playing))
        return epsilon_greedy(values(pool.obs[playing]), protocol.epsilon, rng)

    for first in range(0, games, MOST_ENVIRONMENTS):
        count = min(MOST_ENVIRONMENTS, games - first)
        with EnvPool(protocol.env, count, (seed, first + 1), min(workers, count), render) as pool:
            scores += _play_one_each(pool, choose, protocol.max_steps, watch)
    return scores


def play_for(steps: int, play: Callable[[int, int], Scores], seed: int) -> Scores:
    """Call ``play(games, seed)`` until `steps` steps have been played.

    Every game that starts is finished and counted. Dropping the one that crosses the budget would
    favour short games, so the budget may be overrun.
    """
    scores = Scores([], [])
    while (left := steps - sum(scores.lengths)) > 0:
        # At most doubling, so that a few short games cannot launch many long ones.
        games = min(len(scores.lengths), left // max(scores.lengths, default=1))
        scores += play(max(1, games), derive(seed, Stream.EVALUATION, len(scores.lengths)))
    return scores


def _value_function(policy: Policy, protocol: Protocol, member: int | None, seed: int) -> Values:
    noise = torch.Generator(policy.device).manual_seed(seed) if protocol.noise else None
    values = partial(policy.values, member=member, noise=noise)
    # A user's module might give other values for the same observation.
    homes = {type(module).__module__.partition(".")[0] for module in policy.modules()}
    repeats = noise is None and homes <= {"rainbowx", "torch"}
    worthwhile = isinstance(protocol.env, AtariSettings) and policy.device.type == "cpu"
    return _remembering(values) if repeats and worthwhile else values


def _remembering(values: Values) -> Values:
    """The longest games are those stuck in a loop, which need the network only once round it."""
    known: dict[int, np.ndarray] = {}

    def recall(obs: np.ndarray) -> np.ndarray:
        if len(known) > MOST_REMEMBERED_STATES:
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
    watch: Callable[[EnvPool, np.ndarray], None] | None,
) -> Scores:
    returns, lengths = np.zeros(pool.count), np.zeros(pool.count, int)
    playing, actions = np.ones(pool.count, bool), np.zeros(pool.count, np.int64)
    while playing.any() and lengths.max() != max_steps:
        if watch is not None:
            watch(pool, returns)
        actions[playing] = choose(pool, playing)
        pool.send(actions, playing)
        step = pool.receive()
        returns += step.reward
        lengths += playing
        for game in step.games:
            returns[game.env], playing[game.env] = game.score, False
    return Scores(returns.tolist(), lengths.tolist())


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
    batches = (states[i : i + STATES_A_PASS] for i in range(0, len(states), STATES_A_PASS))
    return float(np.concatenate([policy.values(batch).max(1) for batch in batches]).mean())
