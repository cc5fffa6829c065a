import re
import shutil
import subprocess
import sys

import av
import pygame
import pytest
from PIL import Image

import rainbowx as rx
from rainbowx.evaluate import videos
from rainbowx.evaluate.window import VideoWindow
from rainbowx.store.models import read_model, write_model
from rainbowx.store.snapshots import find_snapshots


def lengths(out):
    return [int(steps) for steps in re.findall(r"in (\d+) steps", out)]


def test_a_video_has_a_picture_for_each_step_and_depends_on_the_seed(cli, cartpole_run, tmp_path):
    def play(name, seed):
        options = ["--episodes", 2, "--epsilon", 1, "--seed", seed, "--video", tmp_path / name]
        code, out, _ = cli("play", cartpole_run, *options)
        assert code == 0
        return lengths(out)

    episodes = play("a.mp4", 0)
    with av.open(tmp_path / "a.mp4") as video:
        assert len(episodes) == 2 and video.streams.video[0].frames == sum(episodes)
        assert video.streams.video[0].average_rate == 50
    assert play("b.gif", 0) == episodes != play("c.mp4", 1)


def test_snapshots_make_one_captioned_video(cli, pong_run, tmp_path, monkeypatch):
    captions, captioned = [], videos.captioned
    monkeypatch.setattr(videos, "captioned", lambda *a: captions.append(a[1:]) or captioned(*a))
    options = ["--max-steps", 3, "--video", tmp_path / "a.gif"]
    assert cli("play", pong_run, "--snapshots", *options)[0] == 0
    assert captions == [(f"after {n} steps", "score 0") for n in (128, 256) for _ in range(3)]
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.size) == (6, (320, 448))
    assert lengths(cli("play", pong_run / "snapshots", *options)[1]) == [3, 3]


@pytest.mark.parametrize(
    ("most", "chosen"), [(1, [8]), (3, [0, 4, 8]), (5, [0, 2, 4, 6, 8]), (20, list(range(9)))]
)
def test_snapshots_are_spread_evenly(tmp_path, most, chosen):
    paths = [tmp_path / f"step-{n * 5:010}.safetensors" for n in range(9)]
    for path in paths:
        path.touch()
    assert find_snapshots(tmp_path, most) == [paths[n] for n in chosen]


def test_the_window_outlives_an_environment_and_esc_closes_it(cli, cartpole_run, monkeypatch):
    shown, show = [], VideoWindow.show

    def spy(window, image):
        show(window, image)
        shown.append(pygame.image.tobytes(pygame.display.get_surface(), "RGB") == image.tobytes())
        if len(shown) == 5:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE))

    monkeypatch.setattr(VideoWindow, "show", spy)
    code, out, _ = cli("play", cartpole_run, "--episodes", 9, "--max-steps", 3, "--fps", 1000)
    assert (code, lengths(out), shown) == (0, [3], [True] * 5)
    assert not pygame.display.get_init()


def test_without_a_display_it_offers_a_file(cli, cartpole_run, monkeypatch):
    pygame.display.init()
    monkeypatch.delenv("SDL_VIDEODRIVER")
    code, _, error = cli("play", cartpole_run)
    assert code == 2 and "no display" in error and "--video" in error


def test_named_code_runs_only_if_trusted(cli, cartpole_run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "played_env.py").write_text("")
    model = read_model(cartpole_run)
    config = rx.load_config("smoke", overrides={"env.id": "played_env:CartPole-v1"})
    write_model(tmp_path / "model.safetensors", model.policy(), config, model.spec, 1)
    sys.modules.pop("played_env", None)
    command = ["play", tmp_path, "--max-steps", 2, "--video", tmp_path / "a.mp4"]
    code, _, error = cli(*command)
    assert code == 2 and "--trust-code" in error and "played_env" not in sys.modules
    assert cli(*command, "--trust-code")[0] == 0 and "played_env" in sys.modules


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--video", "model.safetensors"], "must end in .mp4 or .gif"),
        (["--episodes", "0"], "argument --episodes:"),
        (["--epsilon", "nan"], "argument --epsilon:"),
        (["--fps", "0"], "argument --fps:"),
        (["--seed", "-1"], "argument --seed:"),
        (["nowhere"], "no model at nowhere"),
        ([".", "--snapshots"], "checkpoint.snapshot_period"),
    ],
)
def test_bad_input(cli, cartpole_run, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli("play", cartpole_run, *options)
    assert code == 2 and message in error


def test_a_video_is_of_one_game(cli, cartpole_run, pong_run, tmp_path):
    code, _, error = cli("play", cartpole_run, pong_run, "--video", tmp_path / "a.mp4")
    assert code == 2 and "plays pong, not CartPole-v1" in error


def test_a_runs_own_video_is_not_replaced(cli, cartpole_run, tmp_path):
    run = shutil.copytree(cartpole_run, tmp_path / "run")
    video = run / "videos" / "step-0000000256.mp4"
    video.parent.mkdir()
    video.write_text("kept")
    code, _, error = cli("play", run, "--video", video)
    assert code == 2 and "a video that a run recorded" in error
    assert video.read_text() == "kept"


def test_refusals_and_plots_need_no_torch(cartpole_run, tmp_path):
    script = """if True:
        import sys
        from rainbowx.cli import main
        run = sys.argv[1]
        assert main(["play", run, "--video", "a.avi"]) == 2
        assert main(["export", "nowhere", "--out", "a.onnx"]) == 2
        assert main(["plot", run, "--panels", "loss", "--out", "a.svg"]) == 0
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, cartpole_run], cwd=tmp_path, check=True)
