"""Each preset's training speed after the warm-up, compared with its fastest peer, on the CPU.

python bench/peers_train.py [--presets rainbow der] [--games pong] [--seconds 4] [--json FILE]
python bench/peers_train.py --agent runs/pong [--replay 100000]

The trainers alternate in one process. Each peer runs with its fastest number of threads, and
peer_tianshou.py and peer_sb3.py list how its work differs. The fraction of the peak counts the
dense arithmetic of plain PyTorch, so it exceeds 100% where rainbowx skips zeros and repeats.

With `--agent`, a saved model plays its game, and its steps fill both trainers' replays first.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import torch
from arithmetic import flops_per_step, peak_flops
from filling import fill_by_agent
from tables import Table, table_parser

from rainbowx import load_config
from rainbowx.benchmarks.train import learning_loop
from rainbowx.config.schema import Config
from rainbowx.store.models import read_model
from rainbowx.system.machine import cpu_budget

TURNS = 4
CAPACITY = 100_000
VECTOR_PRESET, VECTOR_ENV = "gym-vector", "CartPole-v1"
COLUMNS = {
    "preset": ("Preset", ""),
    "game": ("Game", ""),
    "speed": ("rainbowx, steps/s", ",.0f"),
    "peer": ("Peer", ""),
    "peer_speed": ("Its steps/s", ",.0f"),
    "ratio": ("Ratio", ".2f"),
    "peak_fraction": ("Fraction of the peak", ".0%"),
    "verdict": ("Target", ""),
}


def tianshou(config: Config) -> Any:
    from peer_tianshou import Tianshou

    return Tianshou(config)


def sb3(config: Config, pooled: bool = True) -> Any:
    from peer_sb3 import Sb3

    return Sb3(config, pooled)


class Case(NamedTuple):
    target: float
    """The ratio to the fastest peer, or the fraction of the peak if there are no peers."""
    peers: Mapping[str, Callable[[Config], Any]] = {}


CASES = {
    "rainbow": Case(3, {"Tianshou": tianshou}),
    "der": Case(3, {"Tianshou": tianshou}),
    "dqn": Case(2.5, {"Tianshou": tianshou, "SB3": sb3}),
    "qr": Case(2, {"Tianshou": tianshou}),
    "iqn": Case(2, {"Tianshou": tianshou}),
    "renault": Case(0.65),
    "drq": Case(0.65),
    "btr": Case(0.65),
    VECTOR_PRESET: Case(3, {"SB3": partial(sb3, pooled=False), "SB3 on EnvPool": sb3}),
}
Contender = tuple[Callable[[], object], int]
"""A function that runs one round of a trainer, and that trainer's number of threads."""


def rounds_per_second(contenders: Mapping[Any, Contender], seconds: float, turns: int) -> dict:
    """Each gets about `seconds` in total. One that overruns its turn gets less time later."""
    rounds, spent = dict.fromkeys(contenders, 0), dict.fromkeys(contenders, 0.0)
    for turn in range(1, turns + 1):
        for name, (advance, threads) in contenders.items():
            torch.set_num_threads(threads)
            while spent[name] < seconds * turn / turns:
                began = perf_counter()
                advance()
                spent[name] += perf_counter() - began
                rounds[name] += 1
    return {name: rounds[name] / spent[name] for name in contenders}


def best_threads(advance: Callable[[], object], seconds: float) -> int:
    budget = cpu_budget()
    counts = sorted({budget, *(2**power for power in range(budget.bit_length()))})
    speeds = rounds_per_second({count: (advance, count) for count in counts}, seconds, 2)
    return max(speeds, key=speeds.__getitem__)


def compare(preset: str, game: str, options: Namespace, threads: dict[str, int]) -> dict[str, Any]:
    """Measure one row. `threads` caches each peer's fastest thread count between games."""
    task = "env.id" if preset == VECTOR_PRESET else "env.game"
    settings = {task: game, "device": "cpu", "replay.capacity": options.replay}
    config, case = load_config(preset, overrides=settings), CASES[preset]
    with learning_loop(config) as loop:
        contenders = {"rainbowx": (loop.advance, torch.get_num_threads())}
        peers = {name: make(config) for name, make in case.peers.items()}
        if options.agent:
            fill_by_agent(loop, peers.values(), options.agent)
        for name, peer in peers.items():
            if name not in threads:
                threads[name] = best_threads(peer.advance, options.seconds / 6)
            contenders[name] = (peer.advance, threads[name])
        rates = rounds_per_second(contenders, options.seconds, TURNS)
        flops = flops_per_step(config, loop.spec)
    speeds = {name: rate * config.env.count for name, rate in rates.items()}
    speed = speeds.pop("rainbowx")
    row = {"speed": speed, "flops_per_step": flops, "peak_fraction": flops * speed / peak_flops()}
    if speeds:
        peer = max(speeds, key=speeds.__getitem__)
        row |= {"peer": peer, "peer_speed": speeds[peer], "ratio": speed / speeds[peer]}
    met = row.get("ratio", row["peak_fraction"]) >= case.target
    verdict = f"{case.target:{'g' if speeds else '.0%'}}, {'met' if met else 'missed'}"
    used_threads = {name: count for name, (_, count) in contenders.items()}
    details = {"peers": speeds, "threads": used_threads}
    return {"preset": preset, "game": game, **row, **details, "met": met, "verdict": verdict}


def main() -> int:
    parser = table_parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--games", nargs="+", default=["pong", "breakout", "alien", "battle_zone"])
    parser.add_argument("--seconds", type=float, default=4, help="for each trainer and row")
    parser.add_argument("--replay", type=int, default=CAPACITY, help="its capacity")
    parser.add_argument("--agent", type=Path, help="a run or a model; times `rainbow` on its game")
    options = parser.parse_args()
    if options.agent:
        options.presets, options.games = ["rainbow"], [read_model(options.agent).config.env.name]
    print(f"The arithmetic peak is {peak_flops() / 1e9:.0f} GFLOP/s on {cpu_budget()} cores.\n")
    filled = options.replay if options.agent else None
    table = Table(COLUMNS, options.json, peak_flops=peak_flops(), filled_by_agent=filled)
    for preset in options.presets:
        threads: dict[str, int] = {}
        for game in [VECTOR_ENV] if preset == VECTOR_PRESET else options.games:
            table.add(**compare(preset, game, options, threads))
    return int(not all(row["met"] for row in table.rows))


if __name__ == "__main__":
    sys.exit(main())
