import subprocess
import sys

import pytest

from rainbowx import load_config
from rainbowx.config.presets import opening_comment, shipped_presets
from rainbowx.config.text import format_yaml
from rainbowx.errors import InputError


def pong(*presets, **settings):
    return load_config(*presets, overrides={"env.game": "pong", **settings})


@pytest.mark.parametrize("name", shipped_presets())
def test_a_resolved_config_is_a_preset_that_gives_itself(name, tmp_path):
    config = pong(name)
    (tmp_path / "config.yaml").write_text(format_yaml(config.model_dump(mode="json")))
    assert load_config(tmp_path / "config.yaml") == config
    assert opening_comment(name)


def test_rainbow_and_der_have_kaixhins_values():
    def table(c):
        sizes = (c.steps, c.learning.warmup_steps, c.replay.capacity, c.network.hidden)
        rates = (c.learning.steps_per_update, c.target.period, c.optimizer.learning_rate.start)
        return (*sizes, *rates, c.replay.n_step, c.network.encoder.kind, c.env.count)

    assert table(pong("rainbow")) == (5e7, 2e4, 1e6, 512, 4, 8000, 6.25e-5, 3, "nature", 8)
    assert table(pong("der")) == (1e5, 1600, 1e5, 256, 1, 2000, 1e-4, 20, "data-efficient", 1)


def test_the_default_has_all_six_parts_and_the_papers_protocol():
    c = pong()
    assert (c.bootstrap.kind, c.returns.kind, c.network.noisy) == ("double", "categorical", True)
    assert c.network.dueling != "none" and c.replay.alpha > 0 and c.replay.n_step > 1
    assert (c.env.noop_max, c.env.sticky, c.env.life_terminal) == (30, 0, True)
    assert c.steps == 10**6 and c.learning.warmup_steps <= 5_000 and not c.env.fire_on_reset


def test_presets_stack_from_the_left_and_overlays_lie_over_the_default():
    assert pong("sticky") == pong("fast", "sticky") != pong("fast")
    assert pong("der", "smoke").steps == 256 and pong("smoke", "der").steps == 100_000
    assert pong("smoke", steps=300).steps == 300


def test_a_new_kind_replaces_its_slot_and_the_same_kind_does_not():
    assert pong("fast", **{"returns.kind": "categorical"}).returns.priority == "kl"
    assert pong("fast", **{"returns.kind": "quantile"}).returns.quantiles == 201
    assert pong("fast", returns="scalar").returns.loss == "huber"


def test_rainbow_without_noise_explores_by_epsilon():
    assert pong("rainbow").exploration.kind == "noise"
    assert pong("rainbow", **{"network.noisy": False}).exploration.epsilon.span == 250_000


@pytest.mark.parametrize("text", ["1e6", "1M", "1000k", "1_000_000", "1,000,000", " 1.0E6 ", 1e6])
def test_counts_as_people_write_them(text):
    assert pong(steps=text).steps == 1_000_000


def test_tasks_by_short_or_long_name():
    tasks = ["id+ci-l", "none", [{"kind": "discount", "gamma": 0.5}], "dsc-0.9"]
    first, second, third, fourth = pong("ren", **{"ensemble.tasks": tasks}).ensemble.tasks
    assert (first[0].kind, first[1].linear, second) == ("inverse_dynamics", True, ())
    assert (third[0].gamma, fourth[0].gamma) == (0.5, 0.9)


def test_the_environment_chooses_the_defaults():
    assert load_config(overrides={"env.id": "PongNoFrameskip-v4"}) == pong()
    rainbow = load_config("rainbow", overrides={"env.id": "CartPole-v1"})
    assert (rainbow.network.encoder.kind, rainbow.returns.kind) == ("mlp", "categorical")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"replay.n_stpe": 3}, "Did you mean 'replay.n_step'"),
        ({"n_step": 3}, "Did you mean 'replay.n_step'"),
        ({"replya.alpha": 1}, "Did you mean 'replay'"),
        ({"optimizer.learning_rat": 1}, "Did you mean 'optimizer.learning_rate'"),
        ({"returns.kind": "quantlie"}, "Did you mean 'quantile'"),
        (
            {"returns.kind": "quantile", "returns.atoms": 5},
            "setting of categorical, but returns is",
        ),
        ({"network.dueling": "seperate"}, "Did you mean 'separate'"),
        ({"replay.alpha": -1, "seed": "x"}, r"(?s)seed = 'x'.*replay.alpha = -1"),
        ({"learning.gamma": float("nan")}, "learning.gamma"),
        ({"optimizer.learning_rate": "fast"}, "optimizer.learning_rate"),
        ({"replay.beta": 2}, "between 0 and 1"),
        ({"steps": "1.5"}, "steps"),
        ({"steps": True}, "steps"),
        ({"replay": 5}, "group of settings"),
        ({"env": 5}, "env"),
        ({"version": 0}, "version"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"steps": 100}, "longer than the budget"),
        ({"steps": None}, "never end"),
        ({"replay.capacity": 10}, "cannot hold a return"),
        ({"returns.v_min": 200, "returns.v_max": 30}, "below v_max"),
        ({"bootstrap": "munchausen"}, "categorical returns hold probabilities"),
        ({"bootstrap": "munchausen", "returns": "scalar"}, "set learning.advantage=0"),
        ({"target": "none"}, "double needs a target network"),
        ({"network.noisy": False, "exploration": "noise"}, "needs network.noisy"),
        ({"ensemble.tasks": ["id", "cr"]}, "2 entries"),
        ({"ensemble": {"members": 2, "coupling": "joint", "tasks": ["id"]}}, "cannot be joint"),
        ({"ensemble.member_probability": 0.5}, "several members"),
        ({"returns": "scalar", "ensemble.tasks": ["dsc-0.5"]}, "needs categorical"),
        ({"returns": "implicit-quantile", "ensemble.tasks": ["cr"]}, "for each fraction"),
        ({"replay.beta": {"start": 0, "end": 1, "unit": "updates"}}, "give it a span"),
        ({"env.max_frames": 10}, "nothing to play"),
        ({"env.id": "Pendulum-v1"}, "(?i)continuous"),
        ({"env.id": "CartPole-v1", "env.sticky": 0.25}, "setting of atari"),
        ({"env.id": "CartPole-v1", "augmentation": "shift"}, "images are needed"),
        ({"env.id": "CartPole-v1", "network.encoder": "nature"}, "images are needed"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        pong(**settings)


CLEAN = (
    "extends: der  # σ₀ stays\noptimizer:\n  learning_rate: 1e-3\nseed: 10\nenv.max_frames: none\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN.replace('10', '010')}".strip().encode(),
    ],
)
def test_a_file_as_editors_save_it(content, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    settings = {"optimizer.learning_rate": 0.001, "seed": 10, "env.max_frames": None}
    assert pong(tmp_path / "mine.yaml") == pong("der", **settings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seed: 1\nseed: 2\n", "given twice"),
        ("replay:\n\talpha: 1\n", "line 2"),
        ("- seed\n", "should hold settings"),
        ("extends: mine.yaml\n", "extends itself"),
        ("extends: rainbw\n", "Did you mean 'rainbow'"),
        ("env: &loop {kwargs: *loop}\n", "more than"),
        ("seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(InputError, match=cause):
        pong(tmp_path / "mine.yaml")


def test_a_group_whose_lines_are_all_commented_out_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text("replay:\n  # n_step: 5\n")
    with pytest.raises(ValueError, match=r"replay.*nothing in it"):
        load_config(tmp_path / "a.yaml")


def test_a_legacy_encoding_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text("# café\nseed: 1\n", "cp1252")
    with pytest.raises(ValueError, match="not text in UTF-8"):
        load_config(tmp_path / "a.yaml")


def test_a_typo_is_answered_without_numpy_or_torch():
    code = """
import sys, rainbowx
try:
    rainbowx.load_config(overrides={"env.game": "pong", "env.stiky": 0.25})
except ValueError as error:
    print(error, {"numpy", "torch"} & sys.modules.keys())
"""
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.endswith("Did you mean 'env.sticky'? set()\n")
