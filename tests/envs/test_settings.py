from dataclasses import fields

import numpy as np
import pytest

from rainbowx import load_config
from rainbowx.config.run import AtariEnv, GymEnv
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.errors import InputError


def test_equal_meanings_give_equal_settings():
    loose = AtariSettings("ALE/Pong-v5", size=84, max_frames=1e5, history=np.int8(4), reward_clip=1)
    plain = AtariSettings("pong", size=[84, 84], max_frames=100_000, reward_clip=1.0)
    assert repr(loose) == repr(plain)


@pytest.mark.parametrize(
    "values",
    [
        {"frame_skip": 0},
        {"frame_skip": 2.5},
        {"frame_skip": 10**12},
        {"history": True},
        {"size": (84,)},
        {"size": (84, 0)},
        {"noop_max": -1},
        {"noop_max": 10**400},
        {"sticky": 1},
        {"sticky": float("nan")},
        {"life_terminal": "no"},
        {"reward_clip": 0},
        {"reward_clip": -(10**400)},
        {"reward_clip": "yes"},
        {"max_frames": 30},
        {"mode": -1},
    ],
    ids=lambda values: str(values)[:30],
)
def test_a_bad_atari_value_is_named(values):
    with pytest.raises(InputError, match=next(iter(values))):
        AtariSettings("pong", **values)


@pytest.mark.parametrize("values", [{"id": ""}, {"kwargs": [1]}, {"max_steps": 0}, {"size": "big"}])
def test_a_bad_gymnasium_value_is_named(values):
    with pytest.raises(InputError, match=next(iter(values))):
        GymSettings(**{"id": "CartPole-v1", **values})


@pytest.mark.parametrize(
    ("section", "settings"),
    [
        (AtariEnv(game="pong"), AtariSettings("pong")),
        (GymEnv(id="CartPole-v1"), GymSettings("CartPole-v1")),
    ],
)
def test_a_config_has_every_setting_with_its_default_and_description(section, settings):
    assert section.settings() == settings
    for setting in fields(settings):
        assert type(section).model_fields[setting.name].description.endswith(".")


@pytest.mark.parametrize(("name", "most"), [("history", 1024), ("size", 4096), ("noop_max", 10**5)])
def test_a_config_has_the_same_limits_even_without_a_game(name, most):
    load_config(overrides={f"env.{name}": most})
    with pytest.raises(InputError, match=f"env.{name} = {most + 1}: it must be .* to {most},"):
        load_config(overrides={f"env.{name}": most + 1})


def test_a_config_reads_numbers_as_people_write_them():
    written = {"game": "Pong", "max_frames": "18k", "sticky": False, "size": 42, "mode": "none"}
    settings = load_config(overrides={"env": written}).env.settings(evaluation=True)
    assert settings == AtariSettings("pong", max_frames=18_000, size=(42, 42), life_terminal=True)


def test_a_bound_too_large_for_a_float_clips_nothing():
    assert AtariSettings("pong", reward_clip=10**400).reward_clip == float("inf")
