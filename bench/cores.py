"""Training speed of two single-thread runs at once, and of one run on 2, 4, ... cores.

python bench/cores.py [--presets fast rainbow] [--game alien] [--seconds 4] [--json FILE]

Each run is a separate process, and the cases alternate. A run on N cores is pinned to them, and
chooses its threads and workers as it would on a machine of that size. This needs Linux.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from statistics import fmean

from tables import Table, table_parser

from rainbowx.system.machine import cpu_budget

TARGET = 0.9
TURNS = 2
COLUMNS = {
    "preset": ("Preset", ""),
    "case": ("Case", ""),
    "speed": ("Steps/s of a run", ",.0f"),
    "ratio": ("Ratio to one core alone", ".2f"),
}


def serve(pipe: Connection, preset: str, settings: dict, cores: Sequence[int]) -> None:
    """Receive a number of seconds, train for that long, and send the speed. Stop at 0."""
    os.sched_setaffinity(0, cores)
    # Torch sizes its thread pools when it is imported, so it is imported after the pinning.
    from rainbowx import load_config
    from rainbowx.benchmarks.train import learning_loop, loop_speed

    with learning_loop(load_config(preset, overrides={**settings, "device": "cpu"})) as loop:
        pipe.send("ready")
        while seconds := pipe.recv():
            pipe.send(loop_speed(loop, seconds))


@contextmanager
def waiting_run(*arguments: object) -> Iterator[Connection]:
    ours, theirs = get_context("spawn").Pipe()
    process = get_context("spawn").Process(target=serve, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    yield ours
    ours.send(0)
    process.join()


def speeds_together(runs: Sequence[Connection], seconds: float) -> list[float]:
    for run in runs:
        run.send(seconds)
    return [run.recv() for run in runs]


def measure(preset: str, game: str, seconds: float) -> dict[str, float]:
    """Steps per second in each case. Of two runs side by side, the slower one counts."""
    cores, settings = sorted(os.sched_getaffinity(0))[: cpu_budget()], {"env.game": game}
    counts = sorted({len(cores), *(2**power for power in range(1, len(cores).bit_length()))})
    with ExitStack() as stack:
        pair = [
            stack.enter_context(waiting_run(preset, {**settings, "threads": 1}, cores))
            for _ in range(2)
        ]
        multicore = {
            f"{count} cores": [stack.enter_context(waiting_run(preset, settings, cores[:count]))]
            for count in counts
        }
        for (run,) in (pair[:1], pair[1:], *multicore.values()):
            run.recv()
        turns: dict[str, list[list[float]]] = {}
        for turn in range(TURNS):
            for case, runs in {
                "alone": [pair[turn % 2]],
                "side by side": pair,
                **multicore,
            }.items():
                turns.setdefault(case, []).append(speeds_together(runs, seconds / TURNS))
    return {case: min(map(fmean, zip(*speeds, strict=True))) for case, speeds in turns.items()}


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=["fast", "rainbow"])
    parser.add_argument("--game", default="alien")
    parser.add_argument("--seconds", type=float, default=4, help="for each case")
    options = parser.parse_args()
    if cpu_budget() < 2:
        parser.error("this needs at least two cores")
    table = Table(COLUMNS, options.json, game=options.game)
    for preset in options.presets:
        speeds = measure(preset, options.game, options.seconds)
        for case, speed in speeds.items():
            table.add(preset=preset, case=case, speed=speed, ratio=speed / speeds["alone"])
    print(f"The target is a ratio of {TARGET} side by side.")
    return int(any(row["ratio"] < TARGET for row in table.rows if row["case"] == "side by side"))


if __name__ == "__main__":
    sys.exit(main())
