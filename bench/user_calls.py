"""The time of everything that a user calls, on the CPU.

python bench/user_calls.py [--parts start runs sweep presets images] [--game assault] [--json FILE]

- start: each command's start-up, with the files that it reads already in the cache.
- runs: checkpoints with a large replay, acting through `load_policy`, and `rainbowx eval`.
- sweep: very short runs, so that nearly all of the time is overhead.
- presets: each agent's training speed after the warm-up.
- images: a Gymnasium environment with large colour images, alone and in training.
"""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import gymnasium
import numpy as np
from filling import fill_by_repeating
from tables import Table, table_parser

from rainbowx import Trainer, load_config, load_policy
from rainbowx.benchmarks.env import ENVIRONMENTS, pool_stepper
from rainbowx.benchmarks.timing import Measurement, seconds_per_call
from rainbowx.benchmarks.train import training_speed
from rainbowx.config.presets import layers, shipped_presets
from rainbowx.envs.settings import GymSettings

RAINBOWX = [sys.executable, "-m", "rainbowx"]
COLUMNS = {
    "work": ("Work", ""),
    "case": ("Case", ""),
    "value": ("Result", ",.2f"),
    "unit": ("Unit", ""),
}
IMAGE_SIZES = ((210, 160), (480, 640))
EVALUATED_EPISODES, EVALUATED_STEPS = 8, 250
SWEPT_RUNS = 2
NOT_ATARI_AGENTS = ("gym-image", "gym-vector", "random")
Rows = Iterator[Measurement]


class Drift(gymnasium.Env):
    """A square that is steered over a fixed, noisy image. A step costs little but one copy."""

    SIDE, STEPS = 16, 200

    def __init__(self, height: int, width: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(4)
        self._background = np.random.default_rng(0).integers(
            200, size=(height, width, 3), dtype="u1"
        )
        self._bounds = np.array([height, width]) - self.SIDE

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position, self._steps = self.np_random.integers(self._bounds), 0
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._position[action // 2] += 4 if action % 2 else -4
        self._position %= self._bounds
        self._steps += 1
        return self._image(), float(self._position[0] < 8), False, self._steps == self.STEPS, {}

    def _image(self) -> np.ndarray:
        image, (row, column) = self._background.copy(), self._position
        image[row : row + self.SIDE, column : column + self.SIDE] = 255
        return image


def command_seconds(*arguments: object) -> float:
    began = perf_counter()
    subprocess.run([*RAINBOWX, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - began


def first_step_seconds(task: list[str], folder: Path) -> float:
    command = [*RAINBOWX, "train", *task, "--device", "cpu", "--out", folder]
    metrics, began = folder / "metrics.jsonl", perf_counter()
    with subprocess.Popen([*command, "--set", "log.period=1"], stdout=subprocess.DEVNULL) as run:
        while not (metrics.exists() and metrics.stat().st_size):
            if run.poll() is not None:
                sys.exit("The run ended before its first step.")
            sleep(0.01)
        seconds = perf_counter() - began
        run.kill()
    return seconds


def start(options: Namespace, folder: Path) -> Rows:
    for words in ("--help", "train --help", "presets", "games"):
        yield Measurement("start", f"rainbowx {words}", command_seconds(*words.split()), "s")
    for task in (["--game", options.game], ["--env", "CartPole-v1"]):
        seconds = first_step_seconds(task, folder / f"start-{task[1]}")
        yield Measurement("train, to the first step", task[1], seconds, "s")


def runs(options: Namespace, folder: Path) -> Rows:
    for preset in options.presets or ("fast", "rainbow"):
        config = load_config(preset, overrides={"env.game": options.game, "device": "cpu"})
        out = folder / f"run-{preset}"
        with Trainer(config, out) as trainer:
            recording = fill_by_repeating(trainer.loop, options.replay)
            case, began = f"{preset}, {len(trainer.loop.replay):,} transitions", perf_counter()
            trainer.save()
            yield Measurement("checkpoint", case, perf_counter() - began, "s")
        began = perf_counter()
        with Trainer(config, out):
            yield Measurement("resume", case, perf_counter() - began, "s")
        began = perf_counter()
        policy = load_policy(out)
        yield Measurement("load_policy", preset, perf_counter() - began, "s")
        stacks = np.concatenate([step.obs for step in recording])
        np.random.default_rng(0).shuffle(stacks)
        for size in (1, 64):
            batches = cycle(stacks.reshape(-1, size, *stacks.shape[1:]))
            seconds = seconds_per_call(lambda: policy(next(batches)), 0.3)  # noqa: B023
            yield Measurement("act", f"{preset}, batch {size}", seconds * 1e3, "ms")
        amount = ["--episodes", EVALUATED_EPISODES, "--max-steps", EVALUATED_STEPS]
        seconds = command_seconds("eval", out, "--device", "cpu", *amount)
        case = f"{preset}, {EVALUATED_EPISODES} episodes of {EVALUATED_STEPS} steps"
        yield Measurement("rainbowx eval", case, seconds, "s")


def sweep(options: Namespace, folder: Path) -> Rows:
    short = ["--env", "CartPole-v1", "--steps", 64, "--device", "cpu"]
    short += ["--set", "learning.warmup_steps=32"]
    alone = command_seconds("train", *short, "--out", folder / "alone")
    yield Measurement("rainbowx train", "one run of 64 steps", alone, "s")
    command = ["sweep", *short, "--seeds", *range(SWEPT_RUNS), "--out", folder / "sweep"]
    for case in (f"{SWEPT_RUNS} such runs", "again, with all finished"):
        yield Measurement("rainbowx sweep", case, command_seconds(*command), "s")


def presets(options: Namespace, folder: Path) -> Rows:
    agents = [name for name in shipped_presets() if [*layers(name)][-1].is_agent]
    for name in options.presets or [name for name in agents if name not in NOT_ATARI_AGENTS]:
        config = load_config(name, overrides={"env.game": options.game, "device": "cpu"})
        speed = training_speed(config, options.seconds)
        yield Measurement("train", f"{name} on {options.game}", speed, "steps/s")
    config = load_config(overrides={"env.id": "CartPole-v1", "device": "cpu"})
    speed = training_speed(config, options.seconds)
    yield Measurement("train", "gym-vector on CartPole-v1", speed, "steps/s")


def images(options: Namespace, folder: Path) -> Rows:
    for height, width in IMAGE_SIZES:
        task = {"id": f"{Path(__file__).stem}:Drift", "kwargs": {"height": height, "width": width}}
        config = load_config(overrides={"env": task, "device": "cpu"})
        case = f"{height}×{width}×3"
        for kept, settings in (("whole", GymSettings(**task)), ("default", config.env.settings())):
            with ExitStack() as stack:
                speed = ENVIRONMENTS / seconds_per_call(pool_stepper(stack, settings), 0.3)
            yield Measurement("step", f"{case}, {kept} frames", speed, "steps/s")
        yield Measurement("train", case, training_speed(config, options.seconds), "steps/s")


PARTS = {part.__name__: part for part in (start, runs, sweep, presets, images)}


def main() -> None:
    parser = table_parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--game", default="assault")
    parser.add_argument("--presets", nargs="+", help="for the parts `runs` and `presets`")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each training speed")
    parser.add_argument("--replay", type=int, default=200_000, help="transitions in a checkpoint")
    options = parser.parse_args()
    table = Table(COLUMNS, options.json, game=options.game)
    with TemporaryDirectory() as folder:
        for part in options.parts:
            for row in PARTS[part](options, Path(folder)):
                table.add(**asdict(row))


if __name__ == "__main__":
    main()
