"""How long `rainbowx train --game pong` takes to reach +18 over its last 16 training episodes.

python bench/learn_pong.py --out results/pong [--seeds 0 1 2 3 4] [-- more options for train]

The clock starts before the command does. A run is stopped once it reaches +18, and can be resumed.
"""

import subprocess
import sys
from math import inf
from pathlib import Path
from statistics import fmean, median
from time import monotonic, sleep

from tables import Table, table_parser

from rainbowx.store.metrics import read_metrics

WINNING_RETURN, EPISODES = 18, 16
MEDIAN_SECONDS, MEDIAN_STEPS, MAX_SECONDS = 240, 200_000, 420
GIVE_UP_SECONDS = 600
COLUMNS = {"seed": ("Seed", ""), "seconds": ("Seconds", ".0f"), "shown_steps": ("Steps", "")}


def winning_step(metrics: Path) -> int | None:
    rows = read_metrics(metrics) if metrics.exists() else []
    episodes = [row for row in rows if row["kind"] == "episode"]
    for last in range(EPISODES, len(episodes) + 1):
        if (
            fmean(episode["return"] for episode in episodes[last - EPISODES : last])
            >= WINNING_RETURN
        ):
            return episodes[last - 1]["step"]
    return None


def time_to_win(seed: int, folder: Path, options: list[str]) -> tuple[float, int | None]:
    """The seconds that the run took, and the step at which it reached +18, if it did."""
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run would not be timed from its start.")
    command = [sys.executable, "-m", "rainbowx", "train", "--game", "pong", "--seed", str(seed)]
    began, step = monotonic(), None
    with subprocess.Popen([*command, "--out", folder, *options], stdout=subprocess.DEVNULL) as run:
        while step is None and run.poll() is None and monotonic() - began < GIVE_UP_SECONDS:
            sleep(0.25)
            step = winning_step(folder / "metrics.jsonl")
        seconds = monotonic() - began
        run.terminate()
    return seconds, step


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("train_options", nargs="*")
    options = parser.parse_args()
    table = Table(COLUMNS, options.json, train_options=options.train_options)
    for seed in options.seeds:
        seconds, step = time_to_win(seed, options.out / f"seed-{seed}", options.train_options)
        shown = f"{step:,}" if step else "not reached"
        table.add(seed=seed, seconds=seconds, steps=step, shown_steps=shown)
    times = [row["seconds"] if row["steps"] else inf for row in table.rows]
    steps = median(row["steps"] or inf for row in table.rows)
    print(
        f"The median is {median(times):.0f} s and {steps:,.0f} steps, and the slowest took "
        f"{max(times):.0f} s. The targets are {MEDIAN_SECONDS} s, {MEDIAN_STEPS:,} steps and "
        f"{MAX_SECONDS} s."
    )
    return int(median(times) > MEDIAN_SECONDS or steps > MEDIAN_STEPS or max(times) > MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
