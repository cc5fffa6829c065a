"""The default preset's mass on the ends of its support, after a short run of each game.

python bench/support_edges.py [--games skiing] [--steps 6000] [--json FILE]

Fewer environments than the default's 16 play, so that each gets as far into its game.
"""

import sys
from statistics import fmean

from tables import Table, table_parser

from rainbowx import load_config
from rainbowx.device.backends import open_backend, torch_settings
from rainbowx.envs.atari.games import list_games
from rainbowx.train.loop import Loop
from rainbowx.train.resources import split_cpu, training_envs

MOST_EDGE_MASS, LAST_UPDATES = 0.05, 20
COLUMNS = {
    "game": ("Game", ""),
    "low": ("Lowest atom", ".1f"),
    "high": ("Highest", ".1f"),
    "q": ("Mean value", ".2f"),
    "edge_mass": ("Mass on the two", ".2%"),
}


def measure(game: str, steps: int) -> dict[str, object]:
    settings = {"env.game": game, "env.count": 2, "threads": 1, "learning.warmup_steps": 1_000}
    config, backend, updates = load_config(overrides=settings), open_backend("cpu"), []
    with (
        torch_settings(1, backend.device, deterministic=False),
        training_envs(config, split_cpu(config, on_gpu=False)) as envs,
    ):
        loop = Loop(config, envs, backend)
        while loop.progress.step < steps:
            loop.advance(updates.append)
    low, high = loop.policy.returns.support[[0, -1]].tolist()
    means = {key: fmean(row[key] for row in updates[-LAST_UPDATES:]) for key in ("q", "edge_mass")}
    return {"game": game, "low": low, "high": high, **means}


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("--games", nargs="+", default=list_games())
    parser.add_argument("--steps", type=int, default=6_000)
    options = parser.parse_args()
    table = Table(COLUMNS, options.json, steps=options.steps)
    for game in options.games:
        table.add(**measure(game, options.steps))
    print(f"The target is under {MOST_EDGE_MASS:.0%} on every game.")
    return int(any(row["edge_mass"] >= MOST_EDGE_MASS for row in table.rows))


if __name__ == "__main__":
    sys.exit(main())
