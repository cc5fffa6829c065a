"""Bad input gets one line at once, however large or deep it is."""

import json
import os
import resource
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest
import torch
from ale_py import roms

from rainbowx.agent.build import build_policy
from rainbowx.envs.pool import probe
from rainbowx.train.sizes import network_size
from tests.train.runs import CARTPOLE, PONG, configure


@pytest.fixture
def little_memory():
    """Anything that grows without end fails quickly, and spares the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + (3 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def assert_one_line(result, cause, expected_code=2):
    code, _, err = result
    assert code == expected_code and err.startswith("error: ") and err.count("\n") == 1, err
    assert cause in err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--env CartPole-v1 --set network.encoder.layers=[65536,65536]", "The network needs"),
        ("--game pong --set env.size=4096", "env.size"),
        ("--game pong --set learning.batch_size=65536", "An update needs"),
        ("--game pong --set network.encoder=impala network.encoder.width=9999", "network.encoder"),
        (
            "--game pong --set returns.samples=65536 returns.target_samples=65536 --preset iqn",
            "An update needs",
        ),
        ("--game pong --set evaluation.states=1e12", "evaluation.states"),
        ("--game pong --set evaluation.states=1e6", "Evaluation needs"),
        ("--game pong --set returns.v_max=1e300", "returns.v_max"),
        ("--game pong --set optimizer.learning_rate=1e300", "optimizer.learning_rate"),
        ("""--set 'env.game="\\ud800"'""", "not a character"),
        ("""--game pong --set 'log.wandb.name="\\ud800"'""", "log.wandb.name"),
        ("--game pong --set 'seed=!!bool maybe'", "not a valid bool"),
        ("--game pong --set seed=" + "[" * 10_000, "nested more than 32"),
        ("--game pong --set " + "a." * 10_000 + "a=1", "nested more than 32"),
        ("--game pong --set " + "." * 10_000 + "a=1", "nested more than 32"),
        ("--game pong --out ~runs/a", "names no user's home"),
        ("--game pong --preset ~runs/a.yaml", "names no user's home"),
        ("--game pong --set initial.model=~runs/a", "names no user's home"),
        ("--game pong --out " + "a" * 300, "too long"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_bad_option(options, cause, cli, tmp_path, monkeypatch, little_memory):
    monkeypatch.chdir(tmp_path)
    arguments = shlex.split(options)
    assert_one_line(cli("train", "--preset", "smoke", *arguments), cause)
    assert not list(tmp_path.glob("runs/*"))


def test_memory_that_runs_out_later_is_one_line(cli, monkeypatch, little_memory):
    monkeypatch.setattr("rainbowx.cli.games.run", lambda _: torch.empty(1 << 40))
    assert_one_line(cli("games"), "memory has run out", 1)


def test_a_full_gpu_is_one_line_that_says_what_to_lower(cli, monkeypatch):
    def run(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nAnd so on.")

    monkeypatch.setattr("rainbowx.cli.games.run", run)
    assert_one_line(cli("games"), "GPU's memory has run out. Lower learning.batch_size", 1)


def test_files_that_multiply(cli, tmp_path, little_memory):
    for index in range(25):
        (tmp_path / f"{index}.yaml").write_text(f"extends: [{index + 1}.yaml, {index + 1}.yaml]")
    (tmp_path / "25.yaml").write_text("seed: 1")
    assert_one_line(cli("presets", tmp_path / "0.yaml"), "more than 100 files")
    merges = [f"k{i + 1}: &k{i + 1} {{<<: [*k{i}, *k{i}]}}" for i in range(40)]
    (tmp_path / "0.yaml").write_text("\n".join(["k0: &k0 {a: 1}", *merges]))
    assert_one_line(cli("presets", tmp_path / "0.yaml"), "more than 100,000 values")


def test_settings_that_contain_themselves():
    loop, ring = {}, []
    loop["again"] = loop
    ring.append(ring)
    for value in (loop, ring):
        with pytest.raises(ValueError, match="nested more than 32"):
            configure(**CARTPOLE, **{"env.kwargs.x": value})


@pytest.mark.parametrize(
    ("preset", "env"), [("rainbow", PONG), ("der", PONG), ("btr", PONG), ("gym-vector", CARTPOLE)]
)
def test_the_estimate_of_a_network_is_a_close_lower_bound(preset, env):
    config = configure(preset, **env)
    spec = probe(config.env.settings())
    weights = sum(tensor.numel() for tensor in build_policy(config, spec).network.parameters())
    assert 0.95 * weights < network_size(config, spec).weights <= weights


@pytest.mark.parametrize(
    ("redirect", "code", "cause"), [(">&-", 2, "is closed"), (">/dev/full", 1, "No space left")]
)
def test_an_output_that_cannot_be_written(redirect, code, cause):
    if not os.path.exists("/dev/full"):  # noqa: PTH110
        pytest.skip("needs /dev/full")
    command = ["sh", "-c", f'"$0" -m rainbowx games {redirect}', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True)
    assert_one_line((result.returncode, "", result.stderr), cause, code)


def test_json_is_alone_on_stdout(pong_run, tmp_path, monkeypatch):
    shutil.copy(roms.get_rom_path("pong"), tmp_path)
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    options = ["--json", "--max-steps", "3", "--set", "env.workers=1"]
    command = [sys.executable, "-m", "rainbowx", "eval", pong_run, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["lengths"] == [3, 3] and str(tmp_path) in result.stderr
