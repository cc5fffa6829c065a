"""Small runs, and what two of them must share to count as the same."""

import os
import signal

import numpy as np
import pytest

import rainbowx as rx
from rainbowx.store.metrics import read_metrics
from rainbowx.store.models import read_model

CARTPOLE = {"env.id": "CartPole-v1"}
PONG = {"env.game": "pong"}
CORRIDOR = {"env.id": "tests.user_code:Corridor"}


def configure(*presets, **settings):
    return rx.load_config(*presets, "smoke", overrides={"threads": 1, "device": "cpu", **settings})


def train(config, folder, *callbacks):
    with rx.Trainer(config, folder, callbacks) as trainer:
        trainer.run()
    return trainer


class SignalAt(rx.Callback):
    def __init__(self, step, number=signal.SIGINT):
        self.step, self.number = step, number

    def on_step(self, trainer):
        if trainer.step >= self.step:
            os.kill(os.getpid(), self.number)


def train_until(step, config, folder):
    with pytest.raises(KeyboardInterrupt):
        train(config, folder, SignalAt(step))


def rows(folder, *kinds):
    """Metrics without their times."""
    return [
        {key: value for key, value in row.items() if key not in ("seconds", "steps_per_second")}
        for row in read_metrics(folder / "metrics.jsonl")
        if not kinds or row["kind"] in kinds
    ]


def same_weights(first, second):
    first, second = read_model(first).weights, read_model(second).weights
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
