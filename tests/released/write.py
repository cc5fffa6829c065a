"""Writes the files that a release stores, for test_released.py to open in every later one.

Run it once for each release, with that release installed, and commit the new folder:

    python -P tests/released/write.py tests/released/0.1.0

It uses only the documented interface. Never write a folder again with a later version.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rainbowx as rx

STOP_STEP = 192
ATARI = {
    "env.game": "pong",
    "env.size": 36,
    "network.encoder": {"kind": "conv", "layers": [[4, 8, 4], [4, 4, 2]]},
    "network.hidden": 8,
}
RUNS = {
    "categorical": ("fast", ATARI | {"target.period": 3}),
    "quantile": ("qr", ATARI | {"returns.quantiles": 9}),
    "implicit": ("munchausen", ATARI | {"returns.cosines": 4, "optimizer": "rmsprop"}),
    "ensemble": ("renault", ATARI | {"returns.atoms": 7}),
    "gymnasium": ("gym-vector", {"env.id": "CartPole-v1", "network.hidden": 16}),
}
BOARD = {
    "env.id": "tests.released.boards:Board",
    "network.hidden": 4,
    "checkpoint.snapshot_period": None,
}
BOARDS = {
    "booleans": {"network.encoder.layers": [4]},
    "small-integers": {"network.encoder.layers": [[2, 4, 4]], "network.input_scale": None},
}


class Stop(rx.Callback):
    def on_step(self, trainer):
        if trainer.step == STOP_STEP:
            trainer.stop()


def write_run(folder, preset, settings):
    """A run that is stopped halfway, and what the release itself makes of its files."""
    shared = {"threads": 1, "device": "cpu", "checkpoint.snapshot_period": 128, "log.period": 8}
    config = rx.load_config(preset, "smoke", overrides=shared | settings)
    with rx.Trainer(config, folder, [Stop()]) as trainer:
        trainer.run()
    (folder / ".lock").unlink()
    replay = rx.Replay.load(max((folder / "checkpoint").iterdir()) / "replay.bin")
    expected = {"priorities": replay.priorities(), **vars(replay.sample(4, details=True))}
    expected["values"] = rx.load_policy(folder).values(expected["obs"])
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "run"))
        with rx.Trainer(config, copy) as trainer:
            trainer.run()
        expected["values_after_resuming"] = rx.load_policy(copy).values(expected["obs"])
    np.savez_compressed(folder.with_suffix(".npz"), **expected)


if __name__ == "__main__":
    for name, (preset, settings) in RUNS.items():
        write_run(Path(sys.argv[1], name), preset, settings)
    for cells, settings in BOARDS.items():
        preset = "gym-vector" if cells == "booleans" else "gym-image"
        settings = BOARD | settings | {"env.kwargs.cells": cells}
        write_run(Path(sys.argv[1], "boards", cells), preset, settings)
