"""Large replays for a benchmark, without the training that would fill them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from rainbowx import load_policy
from rainbowx.agent.exploration import epsilon_greedy
from rainbowx.benchmarks.replay import Step
from rainbowx.envs.pool import EnvPool
from rainbowx.train.loop import Loop

AGENT_EPSILON = 0.01
RECORDED_STEPS = 2_048


def play(envs: EnvPool, choose: Callable[[], np.ndarray], scores: list[float]) -> Iterator[Step]:
    """Steps without end, each valid until the next. Whole games go into `scores`."""
    while True:
        envs.send(actions := choose())
        step = envs.receive()
        scores += [game.score for game in step.games]
        yield Step(step.obs, actions, step.reward, step.next_obs, step.terminated, step.truncated)


def fill_by_agent(loop: Loop, peers: Iterable[Any], agent: Path) -> None:
    """Write over the loop's replay and the peers' with the same steps, played by `agent`."""
    policy, envs, rng, scores = load_policy(agent), loop.envs, np.random.default_rng(0), []
    steps = play(envs, lambda: epsilon_greedy(policy.values(envs.obs), AGENT_EPSILON, rng), scores)
    for step in islice(steps, loop.replay.capacity // envs.count):
        loop.replay.add(*step)
        for peer in peers:
            peer.store(step)
    ended = f"{len(scores)} games with a mean of {np.mean(scores):,.1f}" if scores else "no game"
    print(f"The replay holds {len(loop.replay):,} steps; the agent ended {ended}.", file=sys.stderr)


def fill_by_repeating(loop: Loop, transitions: int) -> list[Step]:
    """Add a short recording of random play over and over, and return it."""
    envs, rng = loop.envs, np.random.default_rng(0)
    steps = play(envs, lambda: rng.integers(envs.spec.actions, size=envs.count), [])
    recording = [Step(*map(np.copy, step)) for step in islice(steps, RECORDED_STEPS // envs.count)]
    for step in islice(cycle(recording), transitions // envs.count):
        loop.replay.add(*step)
    return recording
