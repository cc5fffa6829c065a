import json
import subprocess
import sys

import pytest

from rainbowx.config.presets import shipped_presets
from rainbowx.store.folder import RunFolder


def test_train_says_what_it_runs_and_where(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ("--set", "seed=1", "replay.n_step=2", "--seed", 3, "--steps", "0.2k", "--envs", 4)
    code, out, _ = cli("train", "--game", "ALE/Pong-v5", "--preset", "sticky", "smoke", *flags)
    (folder,) = (tmp_path / "runs").iterdir()
    config = RunFolder(folder).read_config()
    assert (code, config.seed, config.steps, config.env.count, config.replay.n_step) == (
        0,
        3,
        200,
        4,
        2,
    )
    for words in ("fast + sticky + smoke", "sticky actions at 0.25", "parameters", folder.name):
        assert words in out
    assert "steps/s" in out and "\r" not in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --game pnog", "Did you mean 'pong'"),
        ("train --game pong --preset rainbw", "Did you mean 'rainbow'"),
        ("train --game pong --set replay.alhpa=1", "Did you mean 'replay.alpha'"),
        ("train --game pong --set alpha", "key=value"),
        ("train --game pong --steps many", "100k"),
        ("train --game pong --setps 5", "Did you mean '--steps'"),
        ("train --env CartPol-v1", "CartPole"),
        ("train --resume nowhere", "not a run folder"),
        ("train", "--game pong"),
        ("trian", "Did you mean 'train'"),
    ],
)
def test_bad_input_exits_2_before_torch_is_imported(arguments, cause, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "rainbowx", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr
    assert "Traceback" not in result.stderr and "torch._C" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_presets_are_listed_and_printed_resolved(cli):
    assert [line.split()[0] for line in cli("presets")[1].splitlines()] == list(shipped_presets())
    assert "  n_step: 20\n" in cli("presets", "der")[1]


def test_games_are_listed(cli):
    games = cli("games")[1].split()
    assert len(games) > 100 and "ms_pacman" in games and "warlords" not in games


def test_bench_names_the_machine(cli):
    code, out, _ = cli("bench", "preprocess", "--json")
    report = json.loads(out)
    assert code == 0 and report["machine"]["cpu"]
    assert report["results"] and all(row["value"] > 0 for row in report["results"])
