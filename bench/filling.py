"""Fills a large replay for a benchmark, without training."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from rainbowx import load_policy
from rainbowx.agent.exploration import epsilon_greedy
from rainbowx.benchmarks.replay import Transitions
from rainbowx.envs.pool import EnvPool
from rainbowx.train.loop import Loop

AGENT_EPSILON = 0.01
RECORDED_STEPS = 2_048


def play(
    envs: EnvPool, choose: Callable[[], np.ndarray], scores: list[float]
) -> Iterator[Transitions]:
    """Yield steps forever, each valid until the next. Episodes' returns are added to `scores`."""
    while True:
        envs.send(actions := choose())
        step = envs.receive()
        scores += [episode.score for episode in step.games]
        yield Transitions(
            step.obs, actions, step.reward, step.next_obs, step.terminated, step.truncated
        )


def fill_by_agent(loop: Loop, peers: Iterable[Any], agent: Path) -> None:
    """Overwrite the loop's replay and the peers' replays with the same steps of `agent`."""
    policy, envs, rng, scores = load_policy(agent), loop.envs, np.random.default_rng(0), []
    steps = play(envs, lambda: epsilon_greedy(policy.values(envs.obs), AGENT_EPSILON, rng), scores)
    for step in islice(steps, loop.replay.capacity // envs.count):
        loop.replay.add(*step)
        for peer in peers:
            peer.store(step)
    print(f"The replay holds {len(loop.replay):,} steps.", file=sys.stderr)
    if scores:
        print(
            f"The mean return of {len(scores)} episodes is {np.mean(scores):,.1f}.", file=sys.stderr
        )


def fill_by_repeating(loop: Loop, transitions: int) -> list[Transitions]:
    """Add a short recording of random play repeatedly, and return the recording."""
    envs, rng = loop.envs, np.random.default_rng(0)
    steps = play(envs, lambda: rng.integers(envs.spec.actions, size=envs.count), [])
    recording = [
        Transitions(*map(np.copy, step)) for step in islice(steps, RECORDED_STEPS // envs.count)
    ]
    for step in islice(cycle(recording), transitions // envs.count):
        loop.replay.add(*step)
    return recording
