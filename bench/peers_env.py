"""16 Atari environments beside ALE's vector environment, EnvPool and Gymnasium's wrappers.

python bench/peers_env.py [--games pong breakout] [--cores 1 2] [--steps 500] [--wrappers]

All play the same random actions under the same protocol: 4 frames a step, up to 30 no-ops, no
sticky actions, no FIRE, and stacks of four 84×84 frames. EnvPool's reset counts as a step.
"""

import argparse
import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from time import perf_counter

import ale_py
import envpool
import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rainbowx.benchmarks.env import ENVIRONMENTS, bare_stepper, random_stepper, vector_stepper

TARGETS = {1: 1.25, 2: 1.2}
TURN_STEPS = 25


def ale_stepper(game, cores):
    envs = ale_py.AtariVectorEnv(
        game,
        ENVIRONMENTS,
        num_threads=cores,
        autoreset_mode="SameStep",
        reward_clipping=False,
        use_fire_reset=False,
    )
    envs.reset(seed=0)
    return random_stepper(envs.step, envs.single_action_space.n)


def envpool_stepper(game, cores):
    envs = envpool.make_gymnasium(
        f"{game.title().replace('_', '')}-v5",
        num_envs=ENVIRONMENTS,
        num_threads=cores,
        seed=0,
        use_fire_reset=False,
    )
    envs.reset()
    return random_stepper(envs.step, envs.action_space.n)


def wrapped_game(game):
    env = ale_py.AtariEnv(game, frameskip=1, repeat_action_probability=0.0)
    return FrameStackObservation(AtariPreprocessing(env), 4)


def wrappers_stepper(stack, game, cores):
    kind = gymnasium.vector.SyncVectorEnv if cores == 1 else gymnasium.vector.AsyncVectorEnv
    makers = [partial(wrapped_game, game)] * ENVIRONMENTS
    envs = stack.enter_context(closing(kind(makers, autoreset_mode="SameStep")))
    envs.reset(seed=0)
    return random_stepper(envs.step, envs.single_action_space.n)


def steps_per_second(steppers, steps):
    """Each takes the same steps, in short turns. Totals are used, since resets come in bursts."""
    seconds = dict.fromkeys(steppers, 0.0)
    for _ in range(steps // TURN_STEPS):
        for name, step in steppers.items():
            start = perf_counter()
            for _ in range(TURN_STEPS):
                step()
            seconds[name] += perf_counter() - start
    taken = steps // TURN_STEPS * TURN_STEPS * ENVIRONMENTS
    return {name: taken / time for name, time in seconds.items()}


def compare(game, cores, steps, wrappers):
    with ExitStack() as stack:
        steppers = {"wrappers": wrappers_stepper(stack, game, cores)} if wrappers else {}
        steppers |= {
            "ours": vector_stepper(stack, game, workers=0 if cores == 1 else cores),
            "ale": ale_stepper(game, cores),
            "envpool": envpool_stepper(game, cores),
            "bare": bare_stepper(stack, game),
        }
        speed = steps_per_second(steppers, steps)
    ratio = speed["ours"] / max(speed["ale"], speed["envpool"])
    speeds = [f"{speed[name]:,.0f}" if name in speed else "" for name in COLUMNS]
    share = speed["ours"] / (cores * speed["bare"])
    print(f"| {game} | {cores} | {' | '.join(speeds)} | {ratio:.2f} | {share:.0%} |", flush=True)
    return ratio >= TARGETS.get(cores, 1)


COLUMNS = {"ours": "rainbowx", "ale": "ALE", "envpool": "EnvPool", "wrappers": "Wrappers"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", default=["pong", "breakout", "ms_pacman", "seaquest"])
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--steps", type=int, default=500, help="of each environment")
    parser.add_argument("--wrappers", action="store_true", help="time Gymnasium's wrappers too")
    options = parser.parse_args()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    print(f"| Game | Cores | {' | '.join(COLUMNS.values())} | Ratio | Share of bare |")
    print("|---" * (len(COLUMNS) + 4) + "|")
    available, met = sorted(os.sched_getaffinity(0)), []
    for cores in options.cores:
        os.sched_setaffinity(0, available[:cores])  # Threads and workers inherit it.
        met += [compare(game, cores, options.steps, options.wrappers) for game in options.games]
    print(f"{sum(met)} of {len(met)} meet their target, which by cores is {TARGETS}.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
