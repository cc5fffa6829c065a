"""How agents, overlays and users' files combine."""

from itertools import product

import pytest

from rainbowx import load_config
from rainbowx.config.presets import _warn_once, is_agent, shipped_presets
from rainbowx.config.schema import AGENT_SECTIONS, Config
from rainbowx.config.text import format_yaml
from rainbowx.sweep.plan import plan_sweep
from tests.config.test_loading import pong

OVERLAYS = ["atari100k", "random", "short", "smoke", "sticky"]
AGENTS = [name for name in shipped_presets() if name not in OVERLAYS]


@pytest.fixture
def write(tmp_path):
    def write(name, settings):
        (tmp_path / name).write_text(format_yaml(settings))
        return tmp_path / name

    return write


@pytest.fixture(autouse=True)
def forget_warnings():
    _warn_once.cache_clear()


@pytest.mark.parametrize("later", AGENTS)
def test_a_later_agent_replaces_any_earlier_one(later, caplog):
    expected = pong(later)
    assert [earlier for earlier in AGENTS if pong(earlier, later) != expected] == []
    assert not caplog.text


def test_it_does_so_on_gymnasium_too():
    cartpole = {"env.id": "CartPole-v1"}
    expected = load_config("dqn", overrides=cartpole)
    assert load_config("btr", "gym-vector", "dqn", overrides=cartpole) == expected


def test_an_overlay_inside_a_shipped_agent_is_adapted_with_it():
    assert load_config("btr", overrides={"env.id": "CartPole-v1"}).env.count == 64


def test_a_sweep_s_varied_agent_replaces_the_common_one(tmp_path):
    varied, presets = {"preset": ["rainbow", "der"]}, ["fast", "sticky"]
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], [], varied, presets, [])
    expected = [pong(name, "sticky", threads=1) for name in varied["preset"]]
    assert [job.config for job in jobs] == expected


def test_overlays_outlast_the_replaced_agent_wherever_they_stand():
    for overlay, agent in product(OVERLAYS, ["rainbow", "der"]):
        expected = pong(overlay, agent)
        assert pong(overlay, "fast", agent) == pong("fast", overlay, agent) == expected
        assert pong("fast", agent, overlay) == pong(agent, overlay)
    assert pong("fast", "smoke", "rainbow").evaluation.max_steps == 100


def test_an_agent_that_overrides_an_earlier_overlay_says_so_once(caplog):
    assert pong("sticky", "rainbow") == pong("sticky", "rainbow") == pong("rainbow")
    (message,) = caplog.messages
    assert "rainbow replaces" in message and "env.sticky, env.life_terminal" in message


def test_a_user_s_changes_remain_where_the_later_agent_is_silent(write, caplog):
    mine = write("mine.yaml", {"seed": 3, "learning.lag": 0, "replay": {"n_step": 7}})
    expected = pong("rainbow", seed=3, **{"learning.lag": 0})
    assert pong(mine, "rainbow") == pong("fast", mine, "rainbow") == expected
    assert caplog.messages[0].endswith("before it: replay.n_step.")


def test_a_user_s_agent_is_replaced_but_its_run_settings_remain(write, caplog):
    settings = {"extends": "fast", "env.game": "alien", "seed": 3, "learning.advantage": 0.25}
    expected = load_config("rainbow", overrides={"env.game": "alien", "seed": 3})
    assert load_config(write("mine.yaml", settings), "rainbow") == expected
    assert caplog.messages[0].endswith("before it: learning.advantage.")


def test_a_user_s_agent_replaces_an_earlier_one(write):
    first = write("first.yaml", {"extends": "fast", "optimizer.betas": [0.5, 0.5]})
    second = write("second.yaml", {"extends": "der", "replay.n_step": 7})
    expected = pong("der", **{"replay.n_step": 7})
    assert pong("fast", second) == pong(first, second) == expected


def test_a_list_of_extends_stacks_as_presets_do(write):
    changes = write("changes.yaml", {"learning.lag": 0})
    mine = write("mine.yaml", {"extends": ["fast", "changes.yaml", "rainbow", "sticky"]})
    assert pong(mine) == pong(changes, "rainbow", "sticky")
    assert pong(mine).learning.lag == 0
    assert pong(mine, "der") == pong("der")


def test_a_stored_config_is_an_agent(write):
    config = pong("fast", seed=3, **{"evaluation.max_share": None})
    stored = write("config.yaml", config.model_dump(mode="json"))
    assert load_config("ren", stored) == config
    assert load_config(stored, "rainbow") == pong("rainbow", seed=3)
    assert is_agent(stored) and is_agent(write("mine.yaml", {"extends": "config.yaml"}))


def test_which_presets_are_agents(write):
    assert list(filter(is_agent, shipped_presets())) == AGENTS
    assert not is_agent(write("mine.yaml", {"extends": "sticky", "replay.n_step": 7}))


def test_every_section_belongs_to_the_agent_or_to_the_run():
    run = {"env", "evaluation", "log", "checkpoint", "initial"}
    groups = {name for name, value in Config().model_dump().items() if type(value) in (dict, tuple)}
    assert set(AGENT_SECTIONS) == groups - run
