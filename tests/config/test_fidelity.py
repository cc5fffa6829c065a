"""Settings are what was asked for, and come back from a stored run as they were given."""

import shutil
from enum import IntEnum
from math import inf
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rainbowx as rx
from rainbowx.config.loading import amend
from rainbowx.config.text import format_yaml, parse_yaml
from rainbowx.errors import InputError
from rainbowx.store.folder import RunFolder
from rainbowx.store.models import read_model
from tests import user_code
from tests.train.runs import CARTPOLE, CORRIDOR, PONG, configure, contents, train, train_until

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
ODD = {"limit": -inf, "map": {1: 2, (3, 4): None}, "pair": (1, [2.0, (3,)]), "region": "NO"}


def corridor(**arguments):
    assert repr(arguments) == repr(ODD)
    return user_code.Corridor()


def encoder(shape, **arguments):
    assert repr(arguments) == repr(ODD)
    return user_code.encoder(shape)


def test_text_is_read_as_yaml_1_2():
    text = "{open: 9:30, region: NO, on: off, day: 2020-01-02, rate: 1e-3, n: 010, sign: =}"
    assert list(parse_yaml(text, "").items()) == [
        *(("open", "9:30"), ("region", "NO"), ("on", "off"), ("day", "2020-01-02")),
        *(("rate", 0.001), ("n", 10), ("sign", "=")),
    ]
    assert parse_yaml("%YAML 1.1\n---\nslippery: no", "") == {"slippery": False}


def test_our_own_switches_still_take_yes_and_no():
    words = {
        "network": {"dueling": "no", "noisy": "yes"},
        "log.wandb": "on",
        "env.fire_on_reset": "Yes",
    }
    config = configure(**PONG, **words)
    assert (config.network.dueling, config.network.noisy) == ("none", True)
    assert config.log.wandb and config.env.fire_on_reset


tricky = st.sampled_from(
    ["NO", "9:30", "0o17", "08", "1e3", "null", "~", "<<", "=", "a: b", "True"]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | tricky
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.integers() | tricky | st.text(), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(values)
def test_any_argument_comes_back_from_yaml(value):
    assert repr(parse_yaml(format_yaml({"x": value}), "")) == repr({"x": value})


def test_arguments_reach_the_code_unchanged_after_resuming_and_from_a_model(tmp_path, cli):
    config = configure(
        env={"id": f"{__name__}:corridor", "kwargs": ODD},
        network={"encoder": {"kind": f"{__name__}:encoder", **ODD}},
    )
    train_until(150, config, tmp_path / "run")
    assert cli("train", "--resume", tmp_path / "run", "--trust-code")[0] == 0
    alone = shutil.copy(tmp_path / "run/model.safetensors", tmp_path)
    assert cli("eval", alone, "--trust-code")[0] == 0
    assert read_model(alone).config == RunFolder(tmp_path / "run").read_config() == config


def test_an_argument_that_cannot_be_stored_is_refused_by_name():
    plain = {
        "n": np.int64(3),
        "x": np.float32(0.5),
        "level": IntEnum("Level", "A").A,
        "at": Path("a"),
    }
    stored = configure(**PONG, bootstrap={"kind": "my:Rule", "of": plain}).bootstrap.of
    assert repr(stored) == "{'n': 3, 'x': 0.5, 'level': 1, 'at': 'a'}"
    with pytest.raises(InputError, match=r"bootstrap\.of.*cannot store a set"):
        configure(**PONG, bootstrap={"kind": "my:Rule", "of": {1}})


@pytest.mark.parametrize("released", [False, True])
def test_an_edited_config_is_refused_with_the_difference(released, tmp_path, cli):
    run = RunFolder(tmp_path / "run")
    if released:
        shutil.copytree(RELEASED / "gymnasium", run.path)
        (run.path / ".lock").touch()
    else:
        train_until(150, configure(**CARTPOLE), run.path)
    run.write_config(amend(run.read_config(), [("learning.gamma", 0.5), ("log.period", 7)]))
    before = contents(run.path)
    code, _, err = cli("train", "--resume", run.path)
    assert code == 2 and "has been edited" in err and "log.period" not in err
    assert "learning.gamma: 0.99 there, 0.5 here" in err and contents(run.path) == before


@pytest.mark.parametrize(
    ("env_id", "sticky", "frame_skip"),
    [
        ("ALE/Pong-v5", 0.25, 4),
        ("ale_py:ALE/Pong-v5", 0.25, 4),
        ("PongNoFrameskip-v0", 0.25, 4),
        ("PongNoFrameskip-v4", 0, 4),
        ("SpaceInvadersDeterministic-v4", 0, 3),
    ],
)
def test_an_atari_id_brings_its_protocol(env_id, sticky, frame_skip):
    for config in (configure(**{"env.id": env_id}), amend(configure(**PONG), [("env.id", env_id)])):
        assert (config.env.sticky, config.env.frame_skip) == (sticky, frame_skip)


def test_settings_that_come_before_the_environment_s_name_are_kept():
    config = amend(configure(**PONG), [("env.kwargs.length", 9), *CORRIDOR.items()])
    assert config.env.kwargs == {"length": 9}


def test_the_user_s_setting_overrides_an_id_s():
    assert configure(**{"env.sticky": 0.1, "env.id": "ALE/Pong-v5"}).env.sticky == 0.1
    assert configure("sticky", **{"env.id": "PongNoFrameskip-v4"}).env.sticky == 0.25


@pytest.mark.parametrize("env_id", ["Tetris-v0", "Blackjack-v0", "TetrisNoFrameskip-v4"])
def test_the_registry_wins_over_a_game_s_name(env_id, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(env_id, user_code.Corridor)
    monkeypatch.setitem(gymnasium.registry, env_id, spec)
    assert configure(**{"env.id": env_id}).env.id == env_id


def test_an_unregistered_name_is_not_taken_for_a_game():
    with pytest.raises(InputError, match=r"module:Tetris-v0.*--game tetris"):
        configure(**{"env.id": "Tetris-v0"})


def test_wandb_s_variables_give_the_defaults(monkeypatch):
    for name in ("PROJECT", "RUN_GROUP", "NAME"):
        monkeypatch.setenv(f"WANDB_{name}", name.lower())
    names = configure(**PONG, **{"log.wandb": True}).log.wandb
    assert (names.project, names.group, names.name) == ("project", "run_group", "name")
    assert configure(**PONG, **{"log.wandb.project": "given"}).log.wandb.project == "given"


def test_a_replay_of_another_game_is_refused_by_name(pong_run, tmp_path):
    alone = shutil.copy(max(pong_run.glob("checkpoint/*/replay.bin")), tmp_path)
    released = RunFolder(RELEASED / "categorical").read_config().env.game
    for source, game in ((pong_run, "pong"), (alone, "pong"), (RELEASED / "categorical", released)):
        with pytest.raises(
            InputError, match=rf"(?s)initial\.replay.*env: {game} there, qbert here"
        ):
            train(configure(**{"env.game": "qbert", "initial.replay": source}), tmp_path / "run")


def float_corridor(pixels):
    space = gymnasium.spaces.Box(0, 1, (*pixels, 3), np.float32)
    env = user_code.Corridor(pixels=pixels)
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs / 255, space)


def test_a_model_of_bytes_is_refused_for_floats(tmp_path):
    pixels = {"env.kwargs.pixels": [16, 16]}
    with rx.Trainer(configure(**CORRIDOR, **pixels), tmp_path / "bytes") as trainer:
        trainer.save()
    floats = {"env.id": f"{__name__}:float_corridor", "initial.model": tmp_path / "bytes"}
    with pytest.raises(InputError, match=r"(?s)initial\.model.*dtype: uint8 there, float32 here"):
        train(configure(**floats, **pixels), tmp_path / "floats")
