"""What `rainbowx train --env ID` learns with its defaults, and how long the whole command takes.

python bench/learn_classic.py --out results/classic [--envs CartPole-v1] [--seeds 0 1 2 3 4]

The best model of each run is scored on 20 new episodes.
"""

import subprocess
import sys
from pathlib import Path
from time import monotonic

from tables import Table, table_parser

from rainbowx.evaluate.episodes import Protocol, play_episodes
from rainbowx.store.models import read_model

EPISODES = 20
CARTPOLE_SCORE, CARTPOLE_SECONDS = 475, 60
COLUMNS = {
    "env": ("Environment", ""),
    "seed": ("Seed", ""),
    "seconds": ("Seconds", ".0f"),
    "score": ("Score", ".1f"),
}


def train_and_score(env: str, seed: int, folder: Path, options: list[str]) -> tuple[float, float]:
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run would not be timed from its start.")
    command = [sys.executable, "-m", "rainbowx", "train", "--env", env, "--seed", str(seed)]
    began = monotonic()
    subprocess.run([*command, "--out", folder, *options], stdout=subprocess.DEVNULL, check=True)
    seconds = monotonic() - began
    model = read_model(folder / "best.safetensors")
    scores = play_episodes(model.policy(), Protocol.of(model.config), EPISODES, seed=1_000 + seed)
    return seconds, scores.summary()["mean"]


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--envs", nargs="+", default=["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("train_options", nargs="*")
    options = parser.parse_args()
    table = Table(COLUMNS, options.json, train_options=options.train_options)
    for env in options.envs:
        for seed in options.seeds:
            folder = options.out / f"{env}-seed-{seed}"
            seconds, score = train_and_score(env, seed, folder, options.train_options)
            table.add(env=env, seed=seed, seconds=seconds, score=score)
    print(f"The target for CartPole is a score of {CARTPOLE_SCORE} within {CARTPOLE_SECONDS} s.")
    met = (
        row["score"] >= CARTPOLE_SCORE and row["seconds"] <= CARTPOLE_SECONDS
        for row in table.rows
        if row["env"] == "CartPole-v1"
    )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
