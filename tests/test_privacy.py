"""A key, a URL's password and a home path are planted, and looked for in all that comes out."""

import json
import shutil
from pathlib import Path

import pytest

import rainbowx as rx
from rainbowx.config.text import format_yaml
from rainbowx.sweep.plan import plan_sweep
from rainbowx.system.privacy import hide_private, hide_secrets
from tests import user_code
from tests.train.finished import write_run
from tests.train.runs import configure, contents, train_until

SECRETS = ["sk-planted-key", "planted-password", "planted-token"]
HOME = "/home/someone"
ARGUMENTS = {
    "api_key": SECRETS[0],
    "feeds": [{"url": f"postgres://me:{SECRETS[1]}@db/prices?token={SECRETS[2]}"}],
    "csv": f"{HOME}/private.csv",
}


def market(trouble=None, **arguments):
    def complain(*_):
        raise OSError(f"Refused {arguments['api_key']} at {arguments['feeds']}")

    assert arguments | {"api_key": SECRETS[0]} == ARGUMENTS
    env = complain() if trouble == "make" else user_code.Corridor()
    if trouble:
        setattr(env, trouble, complain)
    return env


def encoder(shape, **arguments):
    assert arguments == ARGUMENTS
    return user_code.encoder(shape)


ENV = {"id": f"{__name__}:market", "kwargs": ARGUMENTS}


def assert_clean(text, planted=(*SECRETS, HOME, "private.csv")):
    assert [each for each in planted if each in text] == []


def test_nothing_private_is_written_printed_or_exported(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = {"encoder": {"kind": f"{__name__}:encoder", **ARGUMENTS}}
    settings = {"env": ENV, "network": network, "log": {"tensorboard": True}}
    Path("mine.yaml").write_text(format_yaml(settings | {"checkpoint": {"snapshot_period": 200}}))
    for command in (
        "train --preset smoke mine.yaml --out run",
        "eval run --trust-code",
        "eval run/snapshots/step-0000000200.safetensors --trust-code --json",
        "export run --out run/policy.onnx --trust-code",
        "report run",
        "report run --json",
        "report run --training 200",
    ):
        code, out, err = cli(*command.split())
        assert code == 0, err
        assert_clean(out + err)
    assert_clean(cli("presets", "mine.yaml")[1] + repr(rx.load_config("mine.yaml")), SECRETS)
    for path, content in contents(Path("run")).items():
        if path.name != "config.yaml":
            private = SECRETS if "checkpoint" in path.parts else (*SECRETS, HOME, "private.csv")
            assert_clean(content.decode("latin-1"), private)
    assert b"kwargs" not in Path("run/policy.onnx").read_bytes()

    shutil.copy("run/model.safetensors", "alone.safetensors")
    with pytest.raises(ValueError, match=r"network\.encoder\.api_key.* is private"):
        rx.load_policy("alone.safetensors", trust_code=True)


def test_a_model_alone_asks_for_what_it_lacks_and_a_key_may_be_replaced(cli, tmp_path):
    train_until(150, configure(env=ENV), tmp_path / "run")
    new_key = ("--set", "env.kwargs.api_key=another")
    assert cli("train", "--resume", tmp_path / "run", "--trust-code", *new_key)[0] == 0
    command = ("eval", shutil.copy(tmp_path / "run/best.safetensors", tmp_path), "--trust-code")
    code, _, err = cli(*command)
    assert code == 2 and "env.kwargs.api_key, env.kwargs.feeds, env.kwargs.csv is private" in err
    assert cli(*command, "--set", f"env.kwargs={json.dumps(ARGUMENTS)}")[0] == 0


@pytest.mark.parametrize(
    "mistake",
    [
        "env.kwargs.trouble=make",
        "env.kwargs.trouble=step",
        "env.kwargs.trouble=close",
        f"env.kwargs.api_key:{SECRETS[0]}",
        f"env.kwargs={{api_key: {SECRETS[0]}, api_key: {SECRETS[0]}}}",
        f"env.kwargs={{api_key: {SECRETS[0]}",
        f"env.kwargs=[{SECRETS[0]}]",
        f"env.api_key={SECRETS[0]}",
        f"--env.kwargs.api_key={SECRETS[0]}",
    ],
)
def test_no_error_prints_a_secret(mistake, cli, tmp_path):
    (tmp_path / "mine.yaml").write_text(format_yaml({"env": ENV}))
    options = ("--preset", "smoke", tmp_path / "mine.yaml", "--out", tmp_path / "run")
    code, out, err = cli("train", *options, "--set", "seed=0", mistake)
    assert code and "error: " in err
    assert_clean(out + err, SECRETS)


def test_a_report_hides_what_an_older_run_recorded(cli, tmp_path):
    run = write_run(tmp_path / "run", game="CartPole-v1")
    recorded = run.metrics.read_text().replace('"kwargs": {}', f'"kwargs": {json.dumps(ARGUMENTS)}')
    run.metrics.write_text(recorded)
    code, out, _ = cli("report", run.path)
    assert code == 0 and "<hidden>" in out
    assert_clean(out)


def test_a_sweep_s_names_and_labels_hold_nothing_private(tmp_path):
    varied = {"bootstrap.file": [f"{HOME}/a.csv", f"{HOME}/b.csv"], "bootstrap.token": SECRETS[:2]}
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], [], varied, [], [("bootstrap", "my:Rule")])
    assert len(jobs) == 4 and jobs[0].label == "bootstrap.file=a.csv, bootstrap.token=<hidden>"
    assert_clean(str([(job.name, job.label) for job in jobs]), (*SECRETS, "someone"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "x") for name in ("apiKey", "HF_TOKEN", "db_password", "aws_secret_access_key")),
        ("password", 123456),
        ("key", "a8f3k2m9"),
        ("auth", ("me", "x")),
        ("headers", {"X-Api-Key": "x"}),
        ("headers", {"Authorization": "Bearer x"}),
        ("url", "redis://:p@ss/word@host"),
        ("dsn", "host=db password=x"),
        ("data", "~/prices.csv"),
        ("data", "sqlite:////Users/me/a.db"),
        ("data", {"/home/me/a.csv": 1}),
        ("data", "/scratch/me/a.csv"),
    ],
)
def test_what_is_private(name, value, monkeypatch):
    monkeypatch.setenv("HOME", "/scratch/me")
    hidden = hide_private({name: value})
    assert "<hidden" in str(hidden) and "word@" not in str(hidden)
    assert hide_private(hidden) == hidden


def test_what_is_not_private():
    plain = {"obs_key": "observation", "key": "red", "max_tokens": 5, "secret_length": 4}
    plain |= {"use_auth": True, "url": "https://host:80/home/page?n=1", "csv": "/data/prices.csv"}
    assert hide_private(plain) == plain
    assert hide_secrets(HOME) == HOME != hide_private(HOME) != hide_private(f"{HOME}/else")
