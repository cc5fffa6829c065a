"""The costs of a long run: the time of a large checkpoint, and memory once the replay is full.

python bench/long_run.py [checkpoint] [memory] [--game ms_pacman]
"""

import argparse
import sys
from itertools import cycle, islice
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil

import rainbowx as rx
from rainbowx.benchmarks.replay import play

TARGET_SECONDS = 10
MAX_GROWTH = 1.02
CAPACITY, FILLS = 4_000, 10


def time_checkpoint(game: str, folder: str) -> bool:
    """`rainbow` with a million transitions: 8 environments' random play, repeated."""
    config = rx.load_config("rainbow", overrides={"env.game": game})
    steps = list(islice(play(game, config.env.count), 512))
    with rx.Trainer(config, folder) as trainer:
        replay = trainer.loop.replay
        for step in islice(cycle(steps), replay.capacity // replay.envs):
            replay.add(*step)
        began = perf_counter()
        trainer.save()
        saving = perf_counter() - began
    began = perf_counter()
    with rx.Trainer(config, folder) as trainer:
        loading, replay = perf_counter() - began, trainer.loop.replay
    print(
        f"{len(replay):,} transitions, {replay.nbytes / 1e6:,.0f} MB: saved in {saving:.1f} s, "
        f"and ready to resume in {loading:.1f} s. The target is {TARGET_SECONDS} s each."
    )
    return max(saving, loading) < TARGET_SECONDS


def watch_memory(game: str, folder: str) -> bool:
    """The default preset, with an evaluation and a checkpoint each time its replay fills."""
    resident = []

    class Watch(rx.Callback):
        def on_step(self, trainer: rx.Trainer) -> None:
            if trainer.step % CAPACITY == 0:
                trainer.save()
                resident.append(psutil.Process().memory_info().rss / 1e6)

    settings = {
        "env.game": game,
        "steps": (FILLS + 2) * CAPACITY,
        "replay.capacity": CAPACITY,
        "learning.warmup_steps": CAPACITY // 2,
        "evaluation": {"period": CAPACITY, "episodes": 2, "max_steps": 100, "max_share": None},
    }
    with rx.Trainer(rx.load_config(overrides=settings), folder, [Watch()]) as trainer:
        trainer.run()
    print("Resident MB after each fill of the replay:", *(f"{size:.0f}" for size in resident))
    return resident[-1] <= MAX_GROWTH * max(resident[:3])


def main() -> int:
    checks = {"checkpoint": time_checkpoint, "memory": watch_memory}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", nargs="*", help="checkpoint or memory; default both")
    parser.add_argument("--game", default="ms_pacman")
    options = parser.parse_args()
    met = []
    for name in options.work or checks:
        with TemporaryDirectory(dir=".") as folder:
            met.append(checks[name](options.game, folder))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
