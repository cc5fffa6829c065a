import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rainbowx.envs.pool import EnvPool
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.errors import RunError
from tests.envs.playing import episodes_in, step, trace
from tests.envs.toys import ORPHAN_SECONDS

ROOT = Path(__file__).parents[2]


def troubled(trouble):
    return GymSettings("tests.envs.toys:Counter", {"trouble": trouble})


def workers_of(pid):
    return [
        one for one in psutil.Process(pid).children() if "rainbowx.envs.workers" in one.cmdline()
    ]


def start_script(folder, text):
    """A user's script, with no __main__ guard, in a process group of its own."""
    header = f"import sys; sys.path.append({str(ROOT)!r})\n"
    header += "from rainbowx.envs.pool import *\nfrom rainbowx.envs.settings import *\n"
    (folder / "script.py").write_text(header + text)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-P", "-u", "script.py"]
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes)


@pytest.mark.parametrize(
    "settings",
    [AtariSettings("breakout", sticky=0.25, max_frames=120), GymSettings("CartPole-v1", history=2)],
    ids=["atari", "gymnasium"],
)
def test_results_do_not_depend_on_the_workers(settings, capfd):
    results = []
    for workers in (0, 2):
        with EnvPool(settings, 3, seed=0, workers=workers, render=True) as pool:
            results.append((trace(pool, 50), pool.render(2).tobytes()))
    assert results[0] == results[1]
    assert episodes_in(results[0][0])
    assert not workers_of(os.getpid())
    assert "A.L.E" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_in_an_environment_is_a_clear_error(workers):
    with EnvPool(troubled("raise"), 2, seed=0, workers=workers) as pool:
        with pytest.raises(RunError, match=r"KeyError: 'the lever broke' \(.*toys.py, line \d+\)"):
            step(pool, 0)
        with pytest.raises(RunError, match="closed"):
            step(pool, 0)


def test_a_worker_that_dies_in_a_step_is_an_error():
    pool = EnvPool(troubled("exit"), 2, seed=0, workers=1)
    with pytest.raises(RunError, match="environments 0 to 1 exited with code 7"):
        step(pool, 0)


def test_idle_workers_sleep_printing_is_harmless_and_a_killed_worker_is_an_error():
    pool = EnvPool(troubled("print"), 2, seed=0, workers=5)
    assert step(pool, 0).reward.tolist() == [7, 7]
    first, _ = workers_of(os.getpid())
    time.sleep(0.2)
    before = sum(first.cpu_times()[:2])
    time.sleep(0.3)
    assert sum(first.cpu_times()[:2]) - before < 0.03
    first.kill()
    with pytest.raises(RunError, match="was killed"):
        step(pool, 0)
    assert not workers_of(os.getpid())


def test_a_script_s_own_environments_reach_the_workers(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.envs.toys import Counter as make")
    script = start_script(
        tmp_path,
        """
import gymnasium
from tests.envs.toys import Counter
class Mine(Counter):
    pass
gymnasium.register("Mine-v0", entry_point=Mine)
for name in ("Mine-v0", "mine:make"):
    pool = EnvPool(GymSettings(name), 1, seed=0, workers=1)
    pool.send([0])
    print(pool.receive().reward)
""",
    )
    assert script.communicate() == ("[7.]\n[7.]\n", "")


def test_workers_outlast_signals_to_the_group(tmp_path):
    script = start_script(
        tmp_path,
        """
import signal
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
with EnvPool(GymSettings("CartPole-v1"), 2, seed=0, workers=2) as pool:
    print("ready")
    input()
    print(pool.restore(pool.state()))
""",
    )
    assert script.stdout.readline() == "ready\n"
    for number in (signal.SIGINT, signal.SIGTERM):
        os.killpg(script.pid, number)
    assert script.communicate("\n") == ("[]\n", "")


def test_workers_idle_or_stuck_exit_with_a_killed_parent_and_leave_no_memory(tmp_path):
    script = start_script(
        tmp_path,
        """
pool = EnvPool(GymSettings("tests.envs.toys:Counter", {"trouble": "stall"}), 2, seed=0, workers=2)
pool.send([0, 0], active=[True, False])
pool.receive()
""",
    )
    assert script.stdout.readline() == "stalled\n"
    workers = workers_of(script.pid)
    assert len(workers) == 2
    if sys.platform == "linux":
        lines = Path(f"/proc/{workers[0].pid}/maps").read_text().splitlines()
        shared = [line for line in lines if line.split()[1] == "rw-s"]
        assert shared
        assert all(line.endswith("(deleted)") for line in shared)
    script.kill()
    # The workers hold these pipes too, so they close only when all have exited.
    assert script.communicate(timeout=10) == ("", "")


def test_a_failure_to_load_the_environment_in_a_worker_is_reported(tmp_path, monkeypatch):
    (tmp_path / "parent_only.py").write_text(
        f"import os\nassert os.getpid() == {os.getpid()}, 'not the parent'\n"
        "from tests.envs.toys import Counter\ndef make(): return Counter()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunError, match="AssertionError: not the parent"):
        EnvPool(GymSettings("parent_only:make"), 2, seed=0, workers=2)
    assert not workers_of(os.getpid())


def test_a_worker_s_death_is_seen_while_its_child_holds_the_pipe():
    pool = EnvPool(troubled("fork and exit"), 1, seed=0, workers=1)
    began = time.monotonic()
    with pytest.raises(RunError, match="exited with code 7"):
        step(pool, 0)
    assert time.monotonic() - began < ORPHAN_SECONDS


def test_a_worker_does_not_import_pydantic():
    code = "import sys, rainbowx.envs.workers.__main__; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
