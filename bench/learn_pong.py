"""How long `rainbowx train --game pong` takes to reach +18 over its last 16 training games.

python bench/learn_pong.py --out results/pong [--seeds 0 1 2] [-- more options for train]

The clock starts before the command does. A run is stopped once it gets there, and can be resumed.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from time import monotonic, sleep

from rainbowx.report.metrics import read_metrics

GOAL, GAMES = 18, 16
TARGET_SECONDS = 480
GIVE_UP_SECONDS = 900


def winning_step(metrics: Path) -> int | None:
    rows = read_metrics(metrics) if metrics.exists() else []
    games = [row for row in rows if row["kind"] == "episode"]
    for last in range(GAMES, len(games) + 1):
        if fmean(game["return"] for game in games[last - GAMES : last]) >= GOAL:
            return games[last - 1]["step"]
    return None


def time_to_win(seed: int, folder: Path, options: list[str]) -> tuple[float, int | None]:
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run would not be timed from its start.")
    command = [sys.executable, "-m", "rainbowx", "train", "--game", "pong", "--seed", str(seed)]
    began, step = monotonic(), None
    with subprocess.Popen([*command, "--out", folder, *options], stdout=subprocess.DEVNULL) as run:
        while step is None and run.poll() is None and monotonic() - began < GIVE_UP_SECONDS:
            sleep(1)
            step = winning_step(folder / "metrics.jsonl")
        seconds = monotonic() - began
        run.terminate()
    return seconds, step


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("train_options", nargs="*")
    options = parser.parse_args()
    print("| Seed | Seconds | Steps |\n|---|---|---|")
    met = []
    for seed in options.seeds:
        seconds, step = time_to_win(seed, options.out / f"seed-{seed}", options.train_options)
        print(f"| {seed} | {seconds:.0f} | {f'{step:,}' if step else 'not reached'} |", flush=True)
        met.append(step is not None and seconds <= TARGET_SECONDS)
    print(f"{sum(met)} of {len(met)} seeds got there within {TARGET_SECONDS} seconds.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
