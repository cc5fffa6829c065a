"""16 Atari environments, compared with ALE's vector environment, EnvPool and Gymnasium.

python bench/peers_env.py [--games pong breakout] [--cores 1 2] [--steps 500] [--wrappers]

All play the same random actions under the same protocol: 4 frames per step, up to 30 no-ops, no
sticky actions, no FIRE, and stacks of four 84×84 frames. EnvPool's reset counts as a step.
"""

import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from time import perf_counter

import ale_py
import envpool
import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from tables import Table, table_parser

from rainbowx.benchmarks.env import ENVIRONMENTS, bare_stepper, random_stepper, vector_stepper

TARGETS = {1: 1.25, 2: 1.2}
TURN_STEPS = 25
COLUMNS = {
    "game": ("Game", ""),
    "cores": ("Cores", ""),
    "ours": ("rainbowx", ",.0f"),
    "ale": ("ALE", ",.0f"),
    "envpool": ("EnvPool", ",.0f"),
    "wrappers": ("Gymnasium's wrappers", ",.0f"),
    "ratio": ("Ratio", ".2f"),
    "bare_fraction": ("Fraction of the bare emulator", ".0%"),
}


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
    fraction = speed["ours"] / (cores * speed["bare"])
    return {"game": game, "cores": cores, **speed, "ratio": ratio, "bare_fraction": fraction}


def main():
    parser = table_parser(__doc__)
    parser.add_argument("--games", nargs="+", default=["pong", "breakout", "ms_pacman", "seaquest"])
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--steps", type=int, default=500, help="of each environment")
    parser.add_argument("--wrappers", action="store_true", help="time Gymnasium's wrappers too")
    options = parser.parse_args()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    table = Table(COLUMNS, options.json)
    available = sorted(os.sched_getaffinity(0))
    for cores in options.cores:
        os.sched_setaffinity(0, available[:cores])  # Threads and workers inherit it.
        for game in options.games:
            table.add(**compare(game, cores, options.steps, options.wrappers))
    met = [row["ratio"] >= TARGETS.get(row["cores"], 1) for row in table.rows]
    print(f"{sum(met)} of {len(met)} meet the target ratio for their number of cores: {TARGETS}.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
