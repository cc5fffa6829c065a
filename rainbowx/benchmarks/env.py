"""Steps per second of the environments, under random actions."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np

from rainbowx.benchmarks.timing import Measurement, seconds_of, side_by_side
from rainbowx.envs.atari.emulator import Cartridge, Emulator
from rainbowx.envs.atari.vector import AtariVectorEnv
from rainbowx.envs.pool import EnvPool, probe
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.system.machine import cpu_budget

ENVIRONMENTS = 16
Stepper = Callable[[], object]


def random_stepper(step: Callable[[Any], object], actions: int) -> Stepper:
    """A call that gives `step` the next row of a fixed table of random actions."""
    rows = cycle(np.random.default_rng(0).integers(actions, size=(4096, ENVIRONMENTS)))
    return lambda: step(next(rows))


def vector_stepper(stack: ExitStack, game: str, workers: int) -> Stepper:
    """Steps an `AtariVectorEnv`, which `stack` closes."""
    envs = stack.enter_context(AtariVectorEnv(game, ENVIRONMENTS, workers))
    envs.reset(seed=0)
    return random_stepper(envs.step, probe(envs.settings).actions)


def bare_stepper(stack: ExitStack, game: str) -> Stepper:
    """The limit for one core: four frames per step and a reset per episode, with no screens."""
    emulators = [Emulator(Cartridge(game, None, None)) for _ in range(ENVIRONMENTS)]
    for emulator in emulators:
        stack.callback(emulator.close)
    buttons = [action.value for action in emulators[0].ale.getMinimalActionSet()]

    def step(actions: np.ndarray) -> None:
        for emulator, action in zip(emulators, actions.tolist(), strict=True):
            for _ in range(4):
                emulator.ale.act(buttons[action])
            if emulator.ale.game_over():
                emulator.ale.reset_game()

    return random_stepper(step, len(buttons))


def pool_stepper(stack: ExitStack, settings: GymSettings) -> Stepper:
    pool = stack.enter_context(EnvPool(settings, ENVIRONMENTS, seed=0))

    def step(actions: np.ndarray) -> None:
        pool.send(actions)
        pool.receive()

    return random_stepper(step, pool.spec.actions)


def _start_and_restore(workers: int) -> list[Measurement]:
    start = perf_counter()
    with EnvPool(AtariSettings("pong"), ENVIRONMENTS, seed=0, workers=workers) as pool:
        starting = perf_counter() - start
        for _ in range(320):  # Midway between two snapshots.
            pool.send([0] * ENVIRONMENTS)
            pool.receive()
        restoring = seconds_of(pool.restore, pool.state())
    return [
        Measurement(f"{ENVIRONMENTS} environments", f"Pong, {case}, workers={workers}", time, "s")
        for case, time in (("start", starting), ("restore", restoring))
    ]


def run() -> list[Measurement]:
    workers = min(cpu_budget(), ENVIRONMENTS)
    once = _start_and_restore(workers)
    with ExitStack() as stack:
        steppers = {
            "Pong, the bare emulator": bare_stepper(stack, "pong"),
            "Pong, in this process": vector_stepper(stack, "pong", 0),
            f"Pong, workers={workers}": vector_stepper(stack, "pong", workers),
            "CartPole-v1, in this process": pool_stepper(stack, GymSettings("CartPole-v1")),
        }
        seconds = side_by_side(steppers, seconds=1.0)
    return [
        Measurement(f"{ENVIRONMENTS} environments", case, ENVIRONMENTS / time, "steps/s")
        for case, time in seconds.items()
    ] + once
