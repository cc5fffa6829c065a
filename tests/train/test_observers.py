import os
import signal
import sys
from io import BytesIO

import av
import numpy as np
import pygame
import pytest
import wandb
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import rainbowx as rx
from rainbowx.evaluate import videos
from rainbowx.evaluate.pictures import BAR_PIXELS
from rainbowx.evaluate.window import VideoWindow
from rainbowx.store.metrics import read_metrics
from rainbowx.store.models import read_model
from rainbowx.train.callbacks import Callback
from tests.test_privacy import ENV, HOME, SECRETS, assert_clean

CARTPOLE = {"env.id": "CartPole-v1"}


def train(folder, settings, *callbacks):
    config = rx.load_config("smoke", overrides={"threads": 1, "device": "cpu", **settings})
    with rx.Trainer(config, folder, callbacks) as trainer:
        trainer.run()
    return read_metrics(folder / "metrics.jsonl")


def events(folder, tag):
    reader = EventAccumulator(str(folder / "tensorboard"), {"tensors": 0}, {"scalars": 0})
    return [(e.step, make_ndarray(e.tensor_proto)) for e in reader.Reload().Tensors(tag)]


def returns(rows):
    return [(row["step"], row["return"]) for row in rows if row["kind"] == "episode"]


class Crash(Callback):
    """Dies some way after a checkpoint, and cannot save again."""

    def on_step(self, trainer):
        if trainer.step == 100:
            trainer.save()
        if trainer.step == 200:
            trainer.loop.advance = lambda _: 1 / 0


@pytest.fixture
def logged(monkeypatch, tmp_path):
    """What has been given to W&B: the run's id, the row's index, and the values."""
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    calls, log = [], wandb.Run.log

    def spy(run, values, step, commit):
        calls.append((run, step, values))
        log(run, values, step=step, commit=commit)

    monkeypatch.setattr(wandb.Run, "log", spy)
    yield calls
    wandb.teardown()


def test_everything_is_shown_and_nothing_learned_changes(tmp_path, logged):
    plain = {
        "env.game": "pong",
        "augmentation": [{"kind": "shift"}, {"kind": "intensity"}],
        "evaluation": {"period": 160, "max_steps": 12, "episodes": 1},
    }
    names = {"project": "p", "group": "g"}
    log = {"tensorboard": True, "wandb": names, "sample_frames": True, "live": True}
    run = tmp_path / "watched"
    rows = train(run, {**plain, "log": log, "evaluation.video": True})
    alone = train(tmp_path / "alone", plain)
    untimed = {"seconds": 0, "steps_per_second": 0}
    assert [row | untimed for row in rows] == [row | untimed for row in alone]
    np.testing.assert_equal(read_model(run).weights, read_model(tmp_path / "alone").weights)

    files = sorted((run / "videos").iterdir())
    assert [path.name for path in files] == ["step-0000000160.mp4", "step-0000000256.mp4"]
    with av.open(files[0]) as video:
        assert video.streams.video[0].frames == 12
    assert b"game: pong" in events(run, "config/text_summary")[0][1].item()
    assert Image.open(BytesIO(events(run, "eval/video")[-1][1][2])).n_frames == 12
    before, after = np.split(np.array(Image.open(BytesIO(events(run, "eval/frames")[0][1][2]))), 2)
    assert 0 < np.abs(before.astype(int) - after)[BAR_PIXELS:].mean() < 30

    board, _, last = logged[-1]
    assert (board.project, board.group, board.name) == ("p", "g", "watched")
    assert board.config["env"]["game"] == "pong"
    assert (last["step"], last["eval/mean"]) == (256, rows[-1]["mean"])
    media = {path.suffix for path in (run / "wandb").glob("offline-*/files/media/*/eval/*")}
    assert media == {".mp4", ".png"}


def test_dashboards_carry_on_after_a_crash(tmp_path, logged):
    settings = {**CARTPOLE, "log.tensorboard": True, "log.wandb": True}
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "run", settings, Crash())
    rows = train(tmp_path / "run", settings)
    assert events(tmp_path / "run", "episode/return") == returns(rows)
    assert len({run.id for run, _, _ in logged}) == 1
    steps = {index: values["step"] for _, index, values in logged}
    assert steps == {index: row["step"] for index, row in enumerate(rows)}


def test_wandb_gets_no_secret_and_no_path_into_home(tmp_path, logged, monkeypatch):
    command = ["/home/someone/bin/rainbowx", "--set", f"env.kwargs.api_key={SECRETS[0]}"]
    monkeypatch.setattr(sys, "argv", command)
    train(tmp_path, {"env": ENV, "log.wandb": True})
    (upload,) = tmp_path.glob("wandb/offline-*/*.wandb")
    sent = upload.read_bytes().decode("latin-1")
    assert "api_key" in sent
    assert_clean(sent, (*SECRETS, HOME, str(tmp_path), sys.prefix))


def test_rows_that_a_wandb_server_has_are_not_sent_again(tmp_path, logged, monkeypatch):
    settings = {**CARTPOLE, "log.wandb": True}
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "run", settings, Crash())
    monkeypatch.setattr(wandb.Run, "offline", False)
    monkeypatch.setattr(wandb.Run, "step", len(logged))
    rows = train(tmp_path / "run", settings)
    assert [index for _, index, _ in logged] == list(range(len(rows)))


def test_a_dashboard_that_is_turned_on_late_gets_the_earlier_rows(tmp_path):
    train(tmp_path, CARTPOLE)
    rows = train(tmp_path, {**CARTPOLE, "steps": 300, "log.tensorboard": True})
    assert events(tmp_path, "episode/return") == returns(rows)


def test_episodes_that_end_together_all_reach_tensorboard(tmp_path):
    settings = {**CARTPOLE, "env": {"count": 4, "max_steps": 4}, "log.tensorboard": True}
    train(tmp_path, settings)
    rows = train(tmp_path, settings | {"steps": 288})
    steps = [step for step, _ in events(tmp_path, "episode/return")]
    assert steps[:5] == [16, 17, 18, 19, 32] and len(set(steps)) == len(returns(rows)) == 72


def test_closing_the_live_window_does_not_stop_training(tmp_path, monkeypatch):
    sizes, show = [], VideoWindow.show

    def spy(window, image):
        show(window, image)
        sizes.append(pygame.display.get_surface().get_size())
        pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(VideoWindow, "show", spy)
    assert train(tmp_path, {**CARTPOLE, "log.live": True})[-1]["step"] == 256
    assert sizes == [(600, 400 + BAR_PIXELS)]


def test_a_signal_cuts_a_video_short(tmp_path, monkeypatch):
    captioned = videos.captioned

    def signalling(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return captioned(*arguments)

    settings = {**CARTPOLE, "evaluation.video": True, "evaluation.period": 160}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(videos, "captioned", signalling)
        train(tmp_path, settings)
    with av.open(tmp_path / "videos" / "step-0000000160.mp4") as video:
        assert video.streams.video[0].frames == 1
    assert [row["step"] for row in train(tmp_path, settings) if row["kind"] == "eval"] == [160, 256]


@pytest.mark.parametrize(
    ("setting", "module", "extra"),
    [
        ("evaluation.video", "av", "video"),
        ("log.live", "pygame", "video"),
        ("log.tensorboard", "tensorboardX", "tensorboard"),
        ("log.wandb", "wandb", "wandb"),
    ],
)
def test_a_missing_extra_stops_the_start(cli, tmp_path, monkeypatch, setting, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    options = ["--set", f"{setting}=true", "--out", tmp_path / "run"]
    code, _, error = cli("train", "--game", "pong", "--preset", "smoke", *options)
    assert code == 2 and f'pip install ".[{extra}]"' in error and setting in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("setting", ["evaluation.video", "log.live"])
def test_an_environment_that_cannot_draw_stops_the_start(tmp_path, setting):
    with pytest.raises(ValueError, match="no picture"):
        train(tmp_path / "run", {"env.id": "tests.envs.toys:Counter", setting: True})
    assert not (tmp_path / "run").exists()


def test_wandb_refusing_to_start_leaves_a_folder_that_can_be_used(tmp_path, monkeypatch):
    def refuse(**_):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "init", refuse)
    with pytest.raises(ValueError, match=r"(?s)No API key.*WANDB_MODE=offline"):
        train(tmp_path, {**CARTPOLE, "log.wandb": True})
    assert train(tmp_path, CARTPOLE)[-1]["step"] == 256
