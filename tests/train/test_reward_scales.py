"""Default settings find the best mean return, whatever the size and the timing of the rewards."""

import gymnasium
import numpy as np
import pytest

import rainbowx as rx
from tests.train.runs import rows, same_weights


class Gamble(gymnasium.Env):
    """Action 0 pays `sure`, and action 1 pays `prize` by chance. From its step `change` on, each
    environment multiplies its rewards by `scale`, and before that by `early_scale`."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(
        self, sure=5, prize=100, chance=0.3, scale=1.0, early_scale=0.0, change=0, image=False
    ):
        shape, high, dtype = ((8, 8), 255, np.uint8) if image else ((1,), 1, np.float32)
        self.observation_space = gymnasium.spaces.Box(0, high, shape, dtype)
        self.terms, self.scales, self.steps_left = (
            (sure, prize, chance),
            (early_scale, scale),
            change,
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low, {}

    def step(self, action):
        (sure, prize, chance), self.steps_left = self.terms, self.steps_left - 1
        reward = prize * (self.np_random.random() < chance) if action else sure
        return (
            self.observation_space.low,
            reward * self.scales[self.steps_left < 0],
            True,
            False,
            {},
        )


def configure(*presets, settings=(), **terms):
    task = {"env.id": f"{__name__}:Gamble", "env.kwargs": terms, "threads": 1, "device": "cpu"}
    quick = {"steps": 6_000, "learning.warmup_steps": 1_000, "evaluation.period": None}
    return rx.load_config(*presets, overrides={**task, **quick, **dict(settings)})


def learned_values(folder, *presets, **arguments):
    """From the saved model, so they are in the user's units."""
    with rx.Trainer(configure(*presets, **arguments), folder) as trainer:
        trainer.run()
        obs = trainer.loop.envs.obs[0].copy()
        expected = trainer.loop.policy.values(obs)
    np.testing.assert_array_equal(rx.load_policy(folder).values(obs), expected)
    return expected


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_an_expected_30_beats_a_sure_5(tmp_path, scale):
    assert learned_values(tmp_path, scale=scale) / scale == pytest.approx([5, 30], rel=0.2)


@pytest.mark.parametrize("image", [False, True], ids=["vectors", "images"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_reward_counts_for_its_mean_and_no_more(tmp_path, sign, image):
    terms = {"sure": 5 * sign, "prize": 100 * sign, "chance": 0.02, "image": image}
    sure, gamble = learned_values(tmp_path, **terms) * sign
    assert 0 < gamble < 4 < sure < 6


@pytest.mark.parametrize("early_scale", [0, 1e2], ids=["appear late", "grow a hundredfold"])
def test_rewards_that_change(tmp_path, early_scale):
    settings = {"replay.capacity": 2_000, "steps": 8_000}
    terms = {"scale": 1e4, "early_scale": early_scale, "change": 150}
    values = learned_values(tmp_path, settings=settings, **terms)
    assert values / 1e4 == pytest.approx([5, 30], rel=0.25)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_papers_categorical_agent_gets_a_support_that_fits(tmp_path, scale):
    settings = {"network.hidden": 32, "optimizer.learning_rate": 1e-3, "replay.alpha": 0}
    settings |= {"exploration": {"kind": "epsilon", "epsilon": 1}, "steps": 4_000}
    values = learned_values(tmp_path, "rainbow", settings=settings, scale=scale)
    assert values / scale == pytest.approx([5, 30], rel=0.2)
    assert rows(tmp_path, "train")[-1]["edge_mass"] < 0.05


def test_a_support_stays_fixed_for_a_paper_on_atari_and_where_the_user_gave_it():
    def ends(config):
        return config.returns.v_min, config.returns.v_max

    assert ends(rx.load_config("rainbow", overrides={"env.game": "pong"})) == (-10, 10)
    assert ends(configure("rainbow")) == (None, None)
    assert ends(configure("rainbow", settings={"returns.v_max": 7})) == (None, 7)


def test_the_default_fits_a_game_whose_returns_are_far_below_zero(tmp_path):
    settings = {"env.game": "skiing", "env.count": 1, "steps": 400, "learning.warmup_steps": 300}
    with rx.Trainer(rx.load_config(overrides=settings), tmp_path) as trainer:
        for _ in range(400):
            trainer.loop.advance()
        assert trainer.loop.policy.returns.support[1] < -100


class StopAt(rx.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer):
        if trainer.step == self.step:
            trainer.stop()


@pytest.mark.parametrize("returns", ["scalar", "categorical"])
def test_a_run_resumes_to_the_same_bits_across_a_refit(tmp_path, returns):
    settings = {"returns": returns, "steps": 1_200, "learning.warmup_steps": 64}
    config = configure(settings=settings, prize=1e5, chance=5e-3)
    units = []
    for folder, callbacks in (("whole", []), ("halves", [StopAt(96)]), ("halves", [])):
        with rx.Trainer(config, tmp_path / folder, callbacks) as trainer:
            trainer.run()
            units.append(trainer.loop.policy.returns.unit.item())
    assert units[0] == units[2] != units[1]
    assert same_weights(tmp_path / "whole", tmp_path / "halves")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({}, {"learning.normalize": False}),
        ({"learning.normalize": False}, {}),
        ({"returns": "categorical"}, {"returns": "categorical"}),
        ({"returns": {"kind": "categorical", "v_min": 0, "v_max": 99}}, {"returns": "categorical"}),
    ],
)  # fmt: skip
def test_an_initial_model_keeps_its_values(tmp_path, first, second):
    values = learned_values(tmp_path / "first", settings={**first, "steps": 3_000})
    config = configure(settings={**second, "initial.model": str(tmp_path / "first")})
    with rx.Trainer(config, tmp_path / "second") as trainer:
        loaded = trainer.loop.policy.values(trainer.loop.envs.obs[0])
    assert loaded == pytest.approx(values, rel=1e-5)
