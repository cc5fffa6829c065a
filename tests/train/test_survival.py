"""Signals, kills, full disks, damaged files and other users of the folder."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import rainbowx as rx
from rainbowx.agent.learner import DivergedError
from rainbowx.errors import InputError, RunError
from rainbowx.store.checkpoint import read_checkpoint, saved_checkpoints
from rainbowx.store.folder import RunFolder
from rainbowx.store.models import read_model
from rainbowx.train import memory
from tests.train.runs import (
    CARTPOLE,
    CORRIDOR,
    PONG,
    SignalAt,
    configure,
    contents,
    rows,
    same_weights,
    train,
    train_until,
)


def start(config, folder):
    """The command as its own process group, as a shell would start it."""
    preset = RunFolder(folder.parent)
    preset.write_config(config)
    command = [
        sys.executable,
        "-m",
        "rainbowx",
        "train",
        "--preset",
        preset.config,
        "--out",
        folder,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def reached(folder, step):
    return (folder / "metrics.jsonl").exists() and any(r["step"] >= step for r in rows(folder))


@pytest.mark.parametrize(
    ("number", "step", "settings"),
    [
        (signal.SIGINT, 64, {"steps": 10**6, "learning.warmup_steps": 10**5}),
        (signal.SIGTERM, 192, {"steps": 10**6, "checkpoint.period_seconds": 1e-3}),
        (signal.SIGINT, 256, {"evaluation": {"episodes": 1000, "max_steps": None}}),
    ],
    ids=["filling", "learning-and-saving", "evaluating"],
)
def test_a_signal_saves_and_leaves_nothing_behind(number, step, settings, tmp_path):
    folder = tmp_path / "run"
    process = start(configure(**PONG, **{"env.workers": 2}, **settings), folder)
    wait_for(lambda: reached(folder, step), process)
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Traceback" not in err and "--resume" in err
    assert len(workers) >= 2 and not psutil.wait_procs(workers, timeout=10)[1]
    assert read_checkpoint(folder / "checkpoint").details["progress"]["step"] >= step


def test_kill_9_while_saving_loses_nothing(tmp_path):
    config, folder = configure(**CARTPOLE, steps=400), tmp_path / "run"
    saving = configure(**CARTPOLE, steps=400, **{"checkpoint.period_seconds": 1e-9})
    for step in (64, 192):
        process = start(saving, folder)
        wait_for(
            lambda s=step: reached(folder, s) and (folder / "checkpoint/partial").exists(), process
        )
        process.kill()
        process.communicate()
    train(config, folder)
    train(config, tmp_path / "whole")
    assert rows(folder) == rows(tmp_path / "whole")
    assert same_weights(folder, tmp_path / "whole")


def test_a_crash_after_any_stage_of_any_save_resumes_exactly(tmp_path, monkeypatch):
    config, folder, crashes = (
        configure(**CARTPOLE, **{"evaluation.period": 150}),
        tmp_path / "run",
        [],
    )

    def copying(function):
        def call(*arguments):
            result = function(*arguments)
            crashes.append(shutil.copytree(folder, tmp_path / f"crash-{len(crashes)}"))
            return result

        return call

    class SaveMidway(rx.Callback):
        def on_step(self, trainer):
            if trainer.step == 140:
                trainer.save()

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copying(os.fsync))
        patch.setattr(Path, "rename", copying(Path.rename))
        train(config, folder, SaveMidway())
    assert len(crashes) > 25
    for crash in crashes:
        train(config, crash)
        assert rows(crash) == rows(folder), crash
        assert same_weights(crash, folder), crash
        assert RunFolder(crash).is_finished(config), crash


@pytest.mark.parametrize("limit", [2_000, 100_000], ids=["metrics", "checkpoint"])
def test_a_full_disk_names_the_file_and_keeps_the_last_checkpoint(limit, tmp_path):
    config, folder = configure(**CARTPOLE), tmp_path / "run"
    train_until(150, config, folder)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    class FillDisk(rx.Callback):
        def on_step(self, trainer):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))

    with pytest.raises(RunError, match=os.strerror(errno.EFBIG)) as caught:
        try:
            train(config, folder, FillDisk())
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(folder) in str(caught.value)
    assert train(config, folder).resumed_from == 150
    train(config, tmp_path / "whole")
    assert rows(folder) == rows(tmp_path / "whole")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip, cut, Path.unlink])
@pytest.mark.parametrize("name", ["state.safetensors", "replay.bin"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_takes_over(
    name, damage, tmp_path, caplog
):
    config, folder = configure(**CARTPOLE), tmp_path / "run"
    train_until(150, config, folder)
    train_until(200, config, folder)
    broken = saved_checkpoints(folder / "checkpoint")[0] / name
    damage(broken)
    assert train(config, folder).resumed_from == 150
    assert str(broken) in caplog.text
    train(config, tmp_path / "whole")
    assert rows(folder) == rows(tmp_path / "whole")


@pytest.mark.parametrize("damage", [flip, lambda path: shutil.rmtree(path.parent.parent)])
def test_a_run_never_silently_starts_again(damage, tmp_path):
    config = configure(**CARTPOLE)
    train_until(150, config, tmp_path)
    damage(saved_checkpoints(tmp_path / "checkpoint")[0] / "state.safetensors")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="checkpoint"):
        train(config, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("damage", [cut, Path.unlink])
def test_lost_metrics_are_named_and_do_not_bar_the_run(damage, cartpole_run, tmp_path, caplog):
    train_until(150, configure(**CARTPOLE), tmp_path)
    damage(tmp_path / "metrics.jsonl")
    train(configure(**CARTPOLE), tmp_path)
    assert "metrics.jsonl has lost" in caplog.text
    assert same_weights(tmp_path, cartpole_run) and rows(tmp_path)[-1] == rows(cartpole_run)[-1]


def test_every_damaged_byte_of_a_models_header_is_noticed(cartpole_run, tmp_path):
    whole, path = (cartpole_run / "model.safetensors").read_bytes(), tmp_path / "model.safetensors"
    header = 8 + int.from_bytes(whole[:8], "little")
    for position in [*range(0, header - 8, 7), header + 5, len(whole) - 1]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(InputError, match=r"model\.safetensors"):
            read_model(path)


def test_another_config_is_refused_with_the_difference(cartpole_run, tmp_path):
    folder = shutil.copytree(cartpole_run, tmp_path / "run")
    before = contents(folder)
    with pytest.raises(InputError, match=r"replay\.n_step: \d+ there, 9 here"):
        train(configure(**CARTPOLE, **{"replay.n_step": 9}), folder)
    assert contents(folder) == before


def test_a_second_trainer_on_a_folder_is_refused(tmp_path):
    config = configure(**CARTPOLE)
    with rx.Trainer(config, tmp_path) as first:
        with pytest.raises(InputError, match="in use"):
            rx.Trainer(config, tmp_path)
        assert first.run()["step"] == 256


def test_somebody_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(InputError, match=r"model\.safetensors exists"):
        train(configure(**CARTPOLE), tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


@pytest.mark.parametrize("period", [1e-9, 600])
def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_good_weights(period, tmp_path):
    settings = {"env.kwargs.poison_after": 90, "checkpoint.period_seconds": period}
    with pytest.raises(DivergedError, match="not finite"):
        train(configure(**CORRIDOR, **settings, **{"returns.loss": "squared"}), tmp_path)
    weights = read_model(tmp_path).policy().network.parameters()
    assert all(tensor.abs().max() < 100 for tensor in weights)


def test_an_evaluation_on_ctrl_c_is_not_part_of_the_resumed_run(tmp_path):
    config = configure(**CARTPOLE, **{"evaluation.on_interrupt": True})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path, SignalAt(150))
    assert [row["step"] for row in rows(tmp_path, "eval")] == [150]
    train(config, tmp_path)
    assert [row["step"] for row in rows(tmp_path, "eval")] == [256]


def test_a_replay_that_will_not_fit_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_memory_bytes", lambda: 10**9)
    sizes = {"steps": 10**7, "replay.capacity": 10**7, "learning.warmup_steps": 10**5}
    with pytest.raises(InputError, match=r"about [\d.]+ GB .* only 0\.\d GB"):
        train(configure(**PONG, **sizes), tmp_path)
    assert rows(tmp_path)[-1]["step"] < 5_000


def test_a_run_saves_and_stops_before_memory_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_memory_bytes", lambda: 10**8)
    config = configure(**CARTPOLE, steps=1_500)
    with pytest.raises(RunError, match="100 MB of memory is left"):
        train(config, tmp_path)
    monkeypatch.undo()
    assert train(config, tmp_path).resumed_from == 1_000
