"""The default preset with sticky actions, against Dopamine's Rainbow at 1 and 2 times the frames.

python bench/learn_sticky.py CURVES.csv --out results/sticky [--games pong] [-- options for sweep]
python bench/learn_sticky.py CURVES.csv --out results/sticky --report-only

A run's score is the mean return of the training episodes that ended in the last half of its steps.
The CSV has the columns agent, game, frames and mean. The same command continues unfinished runs.
"""

import csv
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import fmean
from typing import Any

from tables import Table, table_parser

from rainbowx.store.folder import RunFolder
from rainbowx.store.metrics import read_metrics

HELD_OUT = ("ms_pacman", "qbert", "seaquest", "space_invaders")
TARGET_GAMES_AT_TWICE = 3
REFERENCE = "dopamine_jax_rainbow"
FRAMES_PER_STEP = 4
MINIMAL_EVALUATION = ["period=null", "episodes=1", "max_steps=1", "states=0"]
COLUMNS = {
    "game": ("Game", ""),
    "seeds": ("By seed", ""),
    "mean": ("Mean", ",.1f"),
    "same": ("Dopamine, same frames", ",.1f"),
    "twice": ("Twice the frames", ",.1f"),
}


def read_reference(path: Path) -> dict[tuple[str, int], float]:
    """The reference's mean return by game and frames."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("agent") == REFERENCE]
    if not rows:
        sys.exit(f"{path} has no row whose agent is {REFERENCE}.")
    return {(row["game"], int(row["frames"])): float(row["mean"]) for row in rows}


def train(options: Namespace) -> None:
    command = [sys.executable, "-m", "rainbowx", "sweep", "--preset", "fast", "sticky"]
    command += ["--games", *options.games, "--seeds", *options.seeds, "--steps", options.steps]
    command += ["--threads", 1, "--drop-replay", "--out", options.out]
    command += ["--set", *(f"evaluation.{setting}" for setting in MINIMAL_EVALUATION)]
    if code := subprocess.run([*map(str, command), *options.sweep_options], check=False).returncode:
        sys.exit(code)


def score(run: RunFolder, steps: int) -> float | None:
    """None unless the run has reached `steps`, and an episode ended in the last half of them."""
    rows = read_metrics(run.metrics) if run.metrics.exists() else []
    episodes = (row for row in rows if row["kind"] == "episode")
    returns = [row["return"] for row in episodes if steps / 2 < row["step"] <= steps]
    return fmean(returns) if returns and rows[-1]["step"] >= steps else None


def read_scores(out: Path, steps: int) -> dict[str, dict[int, float | None]]:
    scores: dict[str, dict[int, float | None]] = {}
    for path in sorted(out.glob("*/config.yaml")):
        config = (run := RunFolder(path.parent)).read_config()
        if not config.env.sticky or config.seed in scores.setdefault(config.env.name, {}):
            sys.exit(f"{run.path} has no sticky actions, or repeats another run's game and seed.")
        scores[config.env.name][config.seed] = score(run, steps)
    return scores


def beats(row: dict[str, Any], reference: str) -> bool:
    return None not in (row["mean"], row[reference]) and row["mean"] > row[reference]


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("curves", type=Path, metavar="CURVES.csv")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--games", nargs="+", default=[*HELD_OUT, "pong"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--report-only", action="store_true", help="on every run that --out holds")
    parser.add_argument("sweep_options", nargs="*")
    options = parser.parse_intermixed_args()
    reference, frames = read_reference(options.curves), options.steps * FRAMES_PER_STEP
    if not options.report_only:
        train(options)
    table = Table(COLUMNS, options.json, frames=frames, reference=REFERENCE)
    for game, scores in read_scores(options.out, options.steps).items():
        shown = ("no score" if value is None else f"{value:,.1f}" for value in scores.values())
        table.add(
            game=game,
            scores=scores,
            seeds="; ".join(map("{}: {}".format, scores, shown)),
            mean=None if None in scores.values() else fmean(scores.values()),
            same=reference.get((game, frames)),
            twice=reference.get((game, 2 * frames)),
        )
    judged = [row for row in table.rows if row["game"] in HELD_OUT]
    same, twice = (sum(beats(row, point) for row in judged) for point in ("same", "twice"))
    print(
        f"Of {', '.join(HELD_OUT)}, {same} beat the reference at {frames:,} frames and {twice} at "
        f"twice that. The targets are {len(HELD_OUT)} and {TARGET_GAMES_AT_TWICE}."
    )
    return int(same < len(HELD_OUT) or twice < TARGET_GAMES_AT_TWICE)


if __name__ == "__main__":
    sys.exit(main())
