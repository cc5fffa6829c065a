import os

import pytest
import torch

import rainbowx as rx
from rainbowx.cli import main

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_VIDEODRIVER="dummy")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit code, output and errors."""

    def run(*args):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def smoke_run(folder, env):
    settings = {**env, "threads": 1, "device": "cpu", "checkpoint.snapshot_period": 128}
    with rx.Trainer(rx.load_config("smoke", overrides=settings), folder) as trainer:
        trainer.run()
    return folder


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    """A finished run that tests share, and so must not change."""
    return smoke_run(tmp_path_factory.mktemp("runs") / "pong", {"env.game": "pong"})


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A finished run that tests share, and so must not change."""
    return smoke_run(tmp_path_factory.mktemp("runs") / "cartpole", {"env.id": "CartPole-v1"})
