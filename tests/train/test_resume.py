import shutil

import pytest

import rainbowx as rx
from rainbowx.config.presets import shipped_presets
from rainbowx.envs.atari.games import list_games
from rainbowx.errors import InputError
from rainbowx.store.metrics import read_metrics
from tests.train.runs import (
    CARTPOLE,
    CORRIDOR,
    PONG,
    configure,
    contents,
    rows,
    same_weights,
    train,
    train_until,
)

# Small enough to be quick, with target moves and an evaluation on each side of the stop.
BRIEF = {
    "steps": 96,
    "learning.warmup_steps": 48,
    "learning.batch_size": 4,
    "network.hidden": 16,
    "target": {"period": 2, "unit": "updates"},
    "log.period": 20,
    "evaluation": {"period": 40, "episodes": 1, "max_steps": 4, "states": 2, "max_share": None},
}


def check_resume(config, tmp_path, stops=(70,)):
    whole, pieces = tmp_path / "whole", tmp_path / "pieces"
    train(config, whole)
    for step in stops:
        train_until(step, config, pieces)
    assert train(config, pieces).resumed_from >= stops[-1]
    assert rows(whole) == rows(pieces)
    assert same_weights(whole, pieces)
    assert same_weights(whole / "best.safetensors", pieces / "best.safetensors")
    return rows(whole, "train")


@pytest.mark.parametrize("preset", shipped_presets())
def test_every_preset_learns_and_resumes_bit_for_bit(preset, tmp_path):
    env = CARTPOLE if preset == "gym-vector" else PONG
    last = check_resume(configure(preset, **env, **BRIEF), tmp_path)[-1]
    assert (last["updates"], last["loss"] is None) == (
        (0, True) if preset == "random" else (6, False)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"env.game": "qbert", "env.sticky": 0.25, "env.workers": 2, "env.max_frames": 160},
        {**PONG, "learning.lag": 0, "env.max_frames": 160},
        {**CARTPOLE, "learning.lag": 3, "replay.alpha": 0.6, "replay.capacity": 40},
        {**CARTPOLE, "learning.steps_per_update": "episode", "env.max_steps": 6},
        {**CARTPOLE, "exploration": "softmax", "log": {"period": 1, "unit": "updates"}},
        {**CORRIDOR, "network.encoder": "tests.user_code:encoder"},
        {**CORRIDOR, "env.kwargs.pixels": [40, 50]},
    ],
    ids=["qbert-workers", "no-lag", "long-lag", "episodic", "softmax", "dropout", "colour"],
)
def test_stops_during_warmup_and_learning_leave_no_trace(settings, tmp_path):
    assert check_resume(configure(**BRIEF, **settings), tmp_path, stops=(30, 70))[-1]["updates"]


@pytest.mark.slow
@pytest.mark.parametrize("game", list_games())
def test_every_game_resumes(game, tmp_path):
    longer = {**BRIEF, "steps": 600, "learning.steps_per_update": 64}
    check_resume(configure("sticky", **longer, **{"env.game": game}), tmp_path, stops=(300,))


def test_frequent_checkpoints_change_nothing(tmp_path):
    train(configure(**CARTPOLE, **BRIEF), tmp_path / "rare")
    train(configure(**CARTPOLE, **BRIEF, **{"checkpoint.period_seconds": 1e-9}), tmp_path / "often")
    assert rows(tmp_path / "rare") == rows(tmp_path / "often")
    assert same_weights(tmp_path / "rare", tmp_path / "often")
    assert len(list((tmp_path / "often/checkpoint").iterdir())) == 2


def test_a_moved_run_extends_to_the_weights_of_a_long_one(tmp_path, cli):
    train(configure(**CARTPOLE, steps=400), tmp_path / "long")
    train(configure(**CARTPOLE, steps=250), tmp_path / "short")
    moved = shutil.move(tmp_path / "short", tmp_path / "it has moved")
    assert cli("train", "--resume", moved, "--steps", "400")[0] == 0
    assert same_weights(tmp_path / "long", moved)
    assert [row for row in rows(moved) if row["step"] != 250 or row["kind"] == "episode"] == rows(
        tmp_path / "long"
    )
    seconds = [row["seconds"] for row in read_metrics(moved / "metrics.jsonl")]
    assert seconds == sorted(seconds)


def test_a_finished_run_is_left_alone(cartpole_run, tmp_path, cli):
    folder = shutil.copytree(cartpole_run, tmp_path / "run")
    before = contents(folder)
    code, out, _ = cli("train", "--resume", folder)
    assert (code, "is finished" in out) == (0, True)
    with rx.Trainer(rx.load_config(folder / "config.yaml"), folder) as trainer:
        assert trainer.run()["mean"] == rows(folder, "eval")[-1]["mean"]
    assert contents(folder) == before


def test_a_budget_below_the_steps_taken_is_refused(tmp_path):
    train_until(200, configure(**CARTPOLE), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="already"):
        train(configure(**CARTPOLE, steps=150), tmp_path)
    assert contents(tmp_path) == before


def test_an_environment_that_cannot_be_restored_says_so(tmp_path, caplog):
    config = configure(**CORRIDOR, **{"env.kwargs": {"unseeded": True, "length": 50}})
    train_until(150, config, tmp_path)
    assert train(config, tmp_path).step == 256
    assert "could not be restored" in caplog.text


def test_a_resume_keeps_the_recorded_threads(tmp_path):
    train_until(150, configure(**CARTPOLE, threads=2), tmp_path)
    assert train(configure(**CARTPOLE, threads=None), tmp_path).cpu.threads == 2


def test_resuming_imports_named_code_only_when_asked(tmp_path, cli):
    train_until(150, configure(**CORRIDOR), tmp_path)
    code, _, err = cli("train", "--resume", tmp_path)
    assert (code, "--trust-code" in err, "tests.user_code:Corridor" in err) == (2, True, True)
    assert cli("train", "--resume", tmp_path, "--trust-code")[0] == 0
