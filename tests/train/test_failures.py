"""A failure at any stage of a run loses no step, and the run resumes to the same bits."""

import errno
import fcntl
import os
import shutil
import signal
import stat
import sys
import time

import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import rainbowx as rx
from rainbowx.envs import pool
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.envs.workers.process import Worker
from rainbowx.errors import InputError, RunError
from rainbowx.store.checkpoint import read_checkpoint
from rainbowx.store.folder import RunFolder
from rainbowx.train import evaluations, memory, signals
from rainbowx.train import trainer as trainer_module
from rainbowx.train.console import Console
from tests.train.runs import SignalAt, configure, rows, same_weights, train, train_until


class Fragile(CartPoleEnv):
    """TROUBLE="train 70 raise" breaks each training environment at its 70th step."""

    def __init__(self, role="train"):
        super().__init__()
        self.role, self.lifetime = role, 0

    def step(self, action):
        self.lifetime += 1
        when, _, trouble = os.environ.get("TROUBLE", "").rpartition(" ")
        if when == f"{self.role} {self.lifetime}":
            if trouble == "exit":
                os._exit(7)
            if trouble == "hang":
                signal_twice()
                time.sleep(100)
            raise OSError("the simulator broke")
        return super().step(action)

    def close(self):
        if os.environ.get("TROUBLE") == f"{self.role} close":
            raise OSError("the simulator is stuck")


class At150(rx.Callback):
    def __init__(self, action):
        self.action = action

    def on_step(self, trainer):
        if trainer.step == 150:
            self.action(trainer.folder.path)


def signal_twice():
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)


def fragile(**settings):
    env = {"id": f"{__name__}:Fragile", "eval_kwargs": {"role": "eval"}}
    evaluation = {"period": 160, "max_share": None}
    return configure(env=env, evaluation=evaluation, **settings)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(fragile(), tmp_path_factory.mktemp("whole")).folder.path


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr("rainbowx.envs.workers.process.CLOSE_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(pool, "MAX_LATER_STEPS", 50)


def assert_resumes(folder, whole, step, config=None):
    os.environ.pop("TROUBLE", None)
    assert train(config or fragile(), folder).resumed_from == step
    assert rows(folder) == rows(whole) and same_weights(folder, whole)
    assert same_weights(folder / "best.safetensors", whole / "best.safetensors")


@pytest.mark.parametrize(
    ("trouble", "workers", "step"),
    [
        ("train 1 raise", 0, 2),
        ("train 80 raise", 0, 160),
        ("train 128 raise", 0, 256),
        ("train 100 exit", 1, 200),
        ("eval 3 raise", 0, 160),
    ],
)
def test_an_environment_fails(trouble, workers, step, whole, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TROUBLE", trouble)
    with pytest.raises(RunError, match=r"simulator broke|code 7"):
        train(fragile(**{"env.workers": workers}), tmp_path)
    assert f"Saved at step {step}. Continue with" in caplog.text
    assert_resumes(tmp_path, whole, step)


@pytest.mark.parametrize("lag", [0, 1])
def test_an_environment_fails_again_at_the_resumed_step(lag, tmp_path, monkeypatch):
    config = fragile(learning={"lag": lag}, log={"period": 1, "unit": "updates"})
    train(config, tmp_path / "whole")
    monkeypatch.setenv("TROUBLE", "train 100 raise")
    with pytest.raises(RunError, match="broke"):
        train(config, tmp_path / "run")
    monkeypatch.delenv("TROUBLE")
    with rx.Trainer(config, tmp_path / "run") as trainer, monkeypatch.context() as patch:
        patch.setattr(Fragile, "step", lambda *_: 1 / 0)
        with pytest.raises(RunError, match="ZeroDivisionError"):
            trainer.run()
    assert_resumes(tmp_path / "run", tmp_path / "whole", 200, config)


def test_a_failed_atari_pool_gives_its_last_whole_step():
    settings, rng = AtariSettings("breakout", sticky=0.25, max_frames=150), np.random.default_rng(0)
    with pool.EnvPool(settings, 2, 0) as envs, pool.EnvPool(settings, 2, 1) as restored:
        envs.state()
        for actions in rng.integers(4, size=(90, 2)):
            envs.send(actions)
            envs.receive()
        envs.close()
        assert restored.restore(envs.state()) == []
        assert np.array_equal(restored.obs, envs.obs)


def test_later_steps_that_do_not_repeat_start_new_episodes():
    settings = GymSettings("tests.envs.toys:Unrepeatable")
    with pool.EnvPool(settings, 1, 0) as envs, pool.EnvPool(settings, 1, 0) as restored:
        envs.state()
        envs.send([0])
        envs.receive()
        envs.close()
        assert restored.restore(envs.state()) == [0]


def test_the_run_is_saved_before_its_last_evaluation(whole, tmp_path, monkeypatch):
    play, run = evaluations.play_episodes, tmp_path / "run"

    def crash_at_the_end(*arguments, **keywords):
        if rows(run)[-1]["step"] > 200:
            shutil.copytree(run, tmp_path / "killed")
            raise MemoryError
        return play(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(evaluations, "play_episodes", crash_at_the_end)
        train(fragile(), run)
    for folder in (run, tmp_path / "killed"):
        assert_resumes(folder, whole, 256)


@pytest.mark.parametrize(
    "event", ["on_step", "on_episode", "on_train", "on_evaluation", "on_checkpoint", "on_end"]
)
def test_a_callback_fails(event, whole, tmp_path):
    steps = []

    def fail(self, trainer, *_):
        if trainer.step > 140:
            steps.append(trainer.step)
            sys.exit("enough")

    with pytest.raises(SystemExit, match="enough"):
        train(fragile(), tmp_path, type("Failing", (rx.Callback,), {event: fail})())
    (step,) = steps
    assert_resumes(tmp_path, whole, step)


def test_the_reader_of_the_output_goes_away(whole, tmp_path, monkeypatch):
    reader, writer = os.pipe()

    with (
        pytest.raises(BrokenPipeError),
        os.fdopen(writer, "w") as pipe,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", pipe)
        train(fragile(), tmp_path, Console([]), At150(lambda _: os.close(reader)))
    assert_resumes(tmp_path, whole, 160)


def test_a_hang_up_saves_unless_nohup_ignores_it(whole, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(fragile(), tmp_path / "run", *[SignalAt(150, signal.SIGHUP)] * 2)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        assert train(fragile(), tmp_path / "nohup", SignalAt(150, signal.SIGHUP)).step == 256
    finally:
        signal.signal(signal.SIGHUP, before)
    assert_resumes(tmp_path / "run", whole, 150)


@pytest.mark.parametrize(("trouble", "step"), [("train 100 hang", 200), ("eval 3 hang", 160)])
def test_a_second_signal_ends_a_hang(trouble, step, whole, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TROUBLE", trouble)
    with pytest.raises(KeyboardInterrupt, match=f"Stopped at step {step}. Continue"):
        train(fragile(), tmp_path)
    assert capfd.readouterr().err.count("send the signal again") == 1
    assert_resumes(tmp_path, whole, step)


def test_a_second_signal_leaves_a_stopped_worker_behind(whole, tmp_path, monkeypatch):
    others, wait = psutil.Process().children(), Worker.wait_for_any

    def signal_and_wait(workers):
        signal.raise_signal(signal.SIGTERM)
        return wait(workers)

    def freeze(_):
        (worker,) = set(psutil.Process().children()) - set(others)
        worker.suspend()
        signal.raise_signal(signal.SIGTERM)
        monkeypatch.setattr(Worker, "wait_for_any", signal_and_wait)

    with pytest.raises(KeyboardInterrupt):
        train(fragile(**{"env.workers": 1}), tmp_path, At150(freeze))
    assert_resumes(tmp_path, whole, 150)


@pytest.mark.parametrize("role", ["train", "eval"])
def test_a_close_that_raises_is_one_line(role, cli, tmp_path, monkeypatch):
    RunFolder(tmp_path).write_config(fragile())
    monkeypatch.setenv("TROUBLE", f"{role} close")
    code, _, err = cli("train", "--resume", tmp_path, "--trust-code")
    assert code == 1 and err.startswith("error: ") and "stuck" in err and err.count("\n") == 1


def test_the_period_counts_from_the_end_of_a_save(tmp_path, monkeypatch):
    saves, write = [], trainer_module.write_checkpoint

    def slowly(*arguments):
        saves.append(1)
        return write(*arguments)

    monkeypatch.setattr(trainer_module, "write_checkpoint", slowly)
    monkeypatch.setattr(trainer_module, "monotonic", lambda: 1_000 * len(saves))
    train(fragile(), tmp_path)
    assert len(saves) == 2


def test_a_cut_record_is_set_aside_and_rebuilt(whole, tmp_path, cli, caplog):
    train_until(150, fragile(), tmp_path)
    os.truncate(tmp_path / "run.json", 40)
    assert cli("train", "--resume", tmp_path, "--trust-code")[0] == 0
    assert "run.json is damaged" in caplog.text and same_weights(tmp_path, whole)
    assert len(RunFolder(tmp_path).read_record()["launches"]) == 2
    assert (tmp_path / "damaged-0-run.json").stat().st_size == 40


@pytest.mark.parametrize(("target", "lost"), [(b"{", 1), (b"return", 1), (b"\n", 2)])
def test_a_flipped_bit_costs_only_its_row(target, lost, whole, tmp_path, cli, caplog):
    train_until(150, fragile(), tmp_path)
    damaged = bytearray((tmp_path / "metrics.jsonl").read_bytes())
    damaged[damaged.index(target)] ^= 1
    (tmp_path / "metrics.jsonl").write_bytes(damaged)
    assert cli("train", "--resume", tmp_path, "--trust-code")[0] == 0
    assert "metrics.jsonl is damaged" in caplog.text and same_weights(tmp_path, whole)
    assert rows(tmp_path) == rows(whole)[lost:]
    assert (tmp_path / "damaged-0-metrics.jsonl").read_bytes() == damaged


def test_a_run_follows_its_folder(whole, tmp_path):
    moved = tmp_path / "moved"
    trainer = train(fragile(), tmp_path / "run", At150(lambda path: path.rename(moved)))
    assert list(tmp_path.iterdir()) == [moved] == [trainer.folder.path]
    assert_resumes(moved, whole, 256)


def test_a_run_whose_folder_is_deleted_stops_in_a_new_one(whole, tmp_path):
    with pytest.raises(RunError, match=r"run is gone\. The run is now in .*run-rescued-"):
        train(fragile(), tmp_path / "run", At150(shutil.rmtree))
    (rescued,) = tmp_path.iterdir()
    assert_resumes(rescued, whole, 160)


@pytest.mark.parametrize("no_locks", [errno.ENOLCK, errno.ENOSYS])
def test_a_network_file_system_will_do(no_locks, whole, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(no_locks, os.strerror(no_locks))

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(os, "fsync", fsync)
    train(fragile(), tmp_path)
    assert read_checkpoint(tmp_path / "checkpoint") and same_weights(tmp_path, whole)


def test_the_projected_memory_is_right_for_many_environments(monkeypatch):
    with pool.EnvPool(AtariSettings("pong"), 1, 0) as game:
        frames = []
        for action in np.random.default_rng(0).integers(6, size=600):
            game.send([action])
            frames.append(game.receive().next_obs[0].copy())

    def fill(replay, watch=None):
        shape, zeros = (replay.envs, 4, 84, 84), np.zeros(replay.envs)
        for step in range(599):
            obs, next_obs = (np.broadcast_to(frames[step + i], shape) for i in (0, 1))
            replay.add(obs, zeros, zeros, next_obs, zeros, zeros)
            if watch is not None:
                watch.check()
        return replay

    single = fill(rx.Replay(10**6))
    need = (single.nbytes - single.spare_bytes) / len(single) * 10**6
    for room, fits in ((need * 1.5, True), (need / 1.5, False)):
        monkeypatch.setattr(memory, "free_memory_bytes", lambda r=room: r + memory.RESERVE_BYTES)
        replay = rx.Replay(10**6, envs=32)
        if fits:
            fill(replay, memory.MemoryWatch(replay, None))
        else:
            with pytest.raises(InputError, match="will need about"):
                fill(replay, memory.MemoryWatch(replay, None))
