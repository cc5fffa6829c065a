"""What an environment gives is read without loss, or refused by name."""

from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Text, Tuple

import rainbowx as rx
from rainbowx.agent.build import build_policy
from rainbowx.config.migrations import migrate
from rainbowx.envs.gymnasium.pictures import PictureConverter
from rainbowx.envs.pool import EnvPool, probe
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError, RunError
from tests.envs.playing import step
from tests.envs.toys import sample_of
from tests.train.runs import configure, train

SCRIPTED = f"{__name__}:Scripted"
VECTOR, BYTES = Box(-1, 1, (3,)), Box(0, 255, (8, 8, 3), np.uint8)
script = {}


class Scripted(gymnasium.Env):
    """Starts with a sample of its space. The rest is as `script` says."""

    def __init__(self, render_mode=None, broken=False):
        self.observation_space = script.get("space", VECTOR)
        self.action_space = script.get("actions", Discrete(2))
        self.render_mode, self.broken = render_mode, broken

    def reset(self, seed=None, options=None):
        return script.get("reset", (sample_of(self.observation_space), {}))

    def step(self, action):
        obs = script.get("obs", sample_of(self.observation_space))
        result = obs * np.nan if self.broken else obs, script.get("reward", 0.0)
        return (*result, *script.get("ends", (False, False)), {})

    def render(self):
        return script["picture"]


@pytest.fixture(autouse=True)
def _empty_script():
    script.clear()


def one_step(settings=None, **lines):
    script.update(lines)
    with EnvPool(GymSettings(SCRIPTED, **settings or {}), 1, seed=0) as pool:
        return step(pool, 0)


def config_for(space, *presets, **settings):
    script["space"] = space
    return configure(*presets, **{"env.id": SCRIPTED}, **settings)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (BYTES, np.full((8, 8, 3), 0.5), r"0\.5, which does not fit Box\(\(8, 8, 3\), uint8\)"),
        (Box(-9, 9, (1,), np.int8), np.array([300]), r"holds 300, .*int8"),
        (Box(0, 9, (8, 8), np.int64), np.full((8, 8), -1), "holds -1, .* the bounds of"),
        (Box(0, 1, (2,), bool), [0, 2], "holds 2"),
        (MultiBinary(2), [0.5, 1], r"holds 0\.5"),
        (VECTOR, 0.5, r"shape \(\), not \(3,\)"),
        (BYTES, np.zeros((8, 3), np.uint8), r"shape \(8, 3\), not"),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\), not \(2, 3\)"),
        (VECTOR, np.array([0, np.nan, 0], np.float32), "observation holds nan"),
        (Box(0, 1, (99,)), np.full(99, np.inf, np.float32), "observation holds inf"),
        (Box(0, 1, (1,), np.float64), np.array([1e39]), r"holds 1e\+39"),
        (Box(0, 1, (8, 8)), np.full((8, 8), np.nan, np.float16), "observation holds nan"),
        (VECTOR, None, "is None"),
        (VECTOR, ["1", "2", "3"], "not made of numbers"),
        (Discrete(3), -1, r"is -1, which is not in Discrete\(3\)"),
        (Discrete(3), 1.5, r"is 1\.5"),
        (MultiDiscrete([2, 2]), [2, 0], "holds 2"),
        (Text(2, charset="ab"), "ac", "'ac'"),
        (Tuple([Discrete(2)] * 2), (0,), "not a tuple of 2"),
        (Dict(a=Discrete(2)), {"b": 0}, "has no key 'a'"),
        (Dict(a=Tuple([VECTOR])), {"a": (0,)}, r"observation\['a'\]\[0\] has the shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_observation_that_would_change_is_refused(space, obs, message):
    with pytest.raises(RunError, match=message):
        one_step(space=space, obs=obs)
    with pytest.raises(RunError, match=message):
        one_step(reset=(obs, {}))


@pytest.mark.parametrize(
    "obs",
    [
        [1, 2, 3],
        torch.tensor([1.0, 2, 3], requires_grad=True),
        torch.tensor([1, 2, 3], dtype=torch.bfloat16),
        np.array([[1, 2, 3]], np.int8),
    ],
    ids=["list", "tensor", "bfloat16", "row"],
)
@pytest.mark.parametrize("space", [VECTOR, Box(0, 1, (3,), np.uint8)], ids=str)
def test_an_observation_that_loses_nothing_is_read_even_outside_its_bounds(space, obs):
    assert one_step(space=space, obs=obs).next_obs.tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize("one", [np.array([1.0]), torch.ones(1, 1), np.float16(1), np.True_, 1])
def test_a_reward_or_a_flag_may_be_any_single_number(one):
    last = one_step(reward=one, ends=(one, None))
    assert (last.games[0].score, last.terminated[0], last.truncated[0]) == (1, True, False)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"reward": 1e39}, r"reward is 1e\+39, which is not a finite float32"),
        ({"reward": None}, "reward is None"),
        ({"reward": "1"}, "reward is '1'"),
        ({"reward": np.ones(2)}, "reward is .* not one number"),
        ({"ends": ([True, False], False)}, "terminated is .* not one number"),
        ({"ends": (False,)}, "four values, so it follows the old Gym API"),
        ({"ends": (False,), "settings": {"max_steps": 5}}, "old Gym API"),
        ({"space": Box(0, 1, (2,)), "reset": np.zeros(2)}, "reset returned .* old Gym API"),
    ],
)
def test_other_faults_of_a_step_are_named(lines, message):
    with pytest.raises(RunError, match=message):
        one_step(**lines)


def test_a_reset_without_a_seed_is_the_old_api(monkeypatch):
    monkeypatch.setattr(Scripted, "reset", lambda self: np.zeros(3))
    monkeypatch.setattr(Scripted.reset, "__qualname__", "Scripted.reset")
    with pytest.raises(RunError, match="old Gym API"):
        one_step()


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        ({"space": None}, {}, "has no observation_space"),
        ({"actions": None}, {}, "has no action_space"),
        ({"actions": 3}, {}, r"has a builtins\.int as its action_space"),
        ({"space": Dict(a=VECTOR, mission=Space())}, {}, r"observation\['mission'\] has no fixed"),
        ({"space": Dict()}, {}, "is empty"),
        ({}, {"layout": "channels-last"}, "needs a Box of 2 to 4 axes"),
        ({"space": BYTES}, {"layout": "vector", "size": 4}, "size and grey are for images"),
    ],
)
def test_a_space_that_cannot_be_read_is_named(lines, settings, message):
    script.update(lines)
    with pytest.raises(InputError, match=message):
        probe(GymSettings(SCRIPTED, **settings))


def test_nan_in_evaluation_is_an_error(tmp_path):
    with pytest.raises(RunError, match="observation holds nan"):
        train(config_for(VECTOR, **{"env.eval_kwargs.broken": True}), tmp_path)


@pytest.mark.parametrize(
    ("space", "stack", "scale"),
    [
        (Box(0, 1, (10, 10, 4), bool), (1, 4, 10, 10), 1),
        (MultiBinary([6, 7, 2]), (1, 2, 6, 7), 1),
        (Box(0, 1, (8, 8, 111), bool), (1, 111, 8, 8), 1),
        (Box(-2, 2, (20, 10), np.int8), (1, 20, 10), 1 / 2),
        (Box(-1, 1, (64, 64, 3)), (4, 3, 64, 64), 1),
        (Box(0, 255, (3, 32, 32)), (4, 3, 32, 32), 1 / 255),
        (Box(0, 65535, (48, 48), np.uint16), (4, 48, 48), 1 / 65535),
        (Box(-np.inf, np.inf, (48, 48, 1)), (4, 48, 48), 1),
        (Box(0, 255, (4, 84, 84, 3), np.uint8), (1, 12, 84, 84), 1 / 16),
        (Box(0, 255, (400, 600, 3), np.uint8), (4, 3, 400, 600), 1 / 16),
        (Box(0, 255, (200, 20), np.uint8), (4, 200, 20), 1 / 16),
        (Box(0, 1, (32, 128, 3)), (4, 3, 32, 128), 1),
        (Box(0, 8, (5, 40), np.int64), (1, 5, 40), 1 / 8),
    ],
    ids=str,
)
def test_grids_and_images_get_convolutions_at_their_own_size(space, stack, scale):
    config = config_for(space)
    network = build_policy(config, probe(config.env.settings())).network
    assert (config.network.encoder.kind, config.env.size) == ("conv", None)
    assert (network.input.stack_shape, network.input.scale) == (stack, scale)
    assert config.network.ranged == (not isinstance(space, MultiBinary) and not space.is_bounded())
    assert sum(weight.numel() for weight in network.parameters()) < 7e6


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 1, (200, 20)),
        Box(-np.inf, np.inf, (5, 5)),
        Box(0, np.tile([1, 9, 99, 9], (6, 1)), dtype=np.int64),
    ],
    ids=["days by features", "small and unbounded", "a bound for each column"],
)
def test_a_table_is_a_vector_unless_the_layout_says_otherwise(space):
    config = config_for(space)
    assert (config.network.encoder.kind, config.env.size) == ("mlp", None)
    config = config_for(space, **{"env.layout": "channels-first"})
    assert probe(config.env.settings()).frame_shape == space.shape


def test_an_image_that_is_normalised_by_its_range_spans_2(tmp_path):
    bright = np.zeros((16, 16), np.float32)
    bright[0, 0] = 1000
    script.update(reset=(0 * bright, {}), obs=bright, ends=(False, False))
    for name, space, presets in [
        ("unbounded", Box(-np.inf, np.inf, (16, 16)), []),
        ("bounded", Box(0, 1000, (16, 16)), ["gym-vector"]),
    ]:
        config = config_for(space, *presets, **{"env.max_steps": 2, "evaluation.episodes": 1})
        layer = train(config, tmp_path / name).loop.policy.network.input
        spans = layer(torch.full((1, 4, 16, 16), 1000)) - layer(torch.zeros(1, 4, 16, 16))
        # Without bounds, that goes for the pixels that never changed in the warm-up too.
        np.testing.assert_allclose(spans[..., 0, 0] if presets else spans, 2, rtol=1e-5)


def test_a_stack_is_made_grey_and_a_grid_is_resized_without_rounding():
    stack = Box(0, 255, (2, 8, 8, 3), np.uint8)
    frame = one_step({"grey": True}, space=stack).next_obs[0, 0]
    np.testing.assert_allclose(frame, sample_of(stack) @ [0.299, 0.587, 0.114], atol=0.501)
    grid = Box(0, 1, (8, 8), bool)
    frame = one_step({"size": 4}, space=grid).next_obs[0, 0]
    np.testing.assert_allclose(frame, sample_of(grid).reshape(4, 2, 4, 2).mean((1, 3)))


def test_the_opening_lines_say_how_the_observation_is_read(cli, tmp_path):
    script.update(space=Box(0, 1, (10, 10, 4), bool), actions=Discrete(3, start=-1))
    _, out, _ = cli("train", "--env", SCRIPTED, "--preset", "smoke", "--out", tmp_path)
    assert (
        "spaces   Box((10, 10, 4), bool) as an image of 10×10, 4 channels (channels last); "
        "actions: Discrete(3, start=-1)\n"
    ) in out


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({"actions": Discrete(2)}, {"actions": Discrete(2, start=1)}, "action_space"),
        ({"space": Discrete(3)}, {"space": Discrete(3, start=1)}, "observation_space"),
        (
            {"space": Dict(OrderedDict(a=VECTOR, b=VECTOR))},
            {"space": Dict(OrderedDict(b=VECTOR, a=VECTOR))},
            "observation_space",
        ),
        ({"space": Box(0, 255, (8, 8))}, {"space": Box(0, 1, (8, 8))}, "(input_scale|bounds)"),
    ],
)
def test_frames_and_actions_that_only_look_alike_are_refused(before, after, message, tmp_path):
    script.update(before)
    config, run = configure(**{"env.id": SCRIPTED}), tmp_path / "run"
    with rx.Trainer(config, run) as trainer:
        trainer.save()
    script.update(after)
    for part in ("model", "replay"):
        with pytest.raises(InputError, match=rf"(?s)initial\.{part}.*{message}: "):
            rx.Trainer(configure(**{"env.id": SCRIPTED, f"initial.{part}": run}), tmp_path / part)
    with pytest.raises(InputError, match=f"(?s)have changed since.*{message}: "):
        rx.Trainer(config, run)


def test_a_config_of_version_1_keeps_its_layout_unless_it_names_an_atari_game():
    gym, atari = (
        rx.load_config(overrides=migrate({"version": 1, "env": {"id": name}})).env
        for name in ("CartPole-v1", "ALE/Pong-v5")
    )
    assert (gym.layout, atari.game) == ("version-1", "pong")


def test_a_dict_of_many_keys_fits_in_a_replay_file(tmp_path):
    space = Dict({f"größe {i}": Discrete(2) for i in range(500)})
    with rx.Trainer(config_for(space), tmp_path) as trainer:
        trainer.save()
    assert rx.load_policy(tmp_path).spec == trainer.loop.spec


def test_a_policy_refuses_what_training_would_have():
    config = config_for(Box(0, 255, (8, 8, 8), np.uint8), **{"env.history": 1})
    policy = build_policy(config, probe(config.env.settings()))
    for obs, message in [
        (np.full((2, 1, 8, 8, 8), 0.5), r"holds 0\.5"),
        (torch.full((1, 8, 8, 8), torch.nan), "holds nan"),
        (np.zeros((2, 8, 8, 8), np.uint8), "could be observations or frames"),
    ]:
        with pytest.raises(InputError, match=message):
            policy(obs)


def test_a_batch_of_discrete_observations_is_not_taken_for_a_frame():
    config = config_for(Discrete(3))
    policy = build_policy(config, probe(config.env.settings()))
    np.testing.assert_array_equal(policy.values([0, 0, 1]), policy.values(2))
    with pytest.raises(InputError, match=r"not a one-hot frame\. policy\.spec\.frame"):
        policy(np.array([2, 0, 1]))


LEVELS = np.tile(np.array([0, 51, 102, 204, 255], np.uint8), (6, 1))


@pytest.mark.parametrize(
    "picture",
    [
        LEVELS,
        LEVELS[..., None],
        np.dstack([LEVELS] * 4),
        np.stack([LEVELS] * 3),
        np.dstack([LEVELS] * 3) / 255,
        LEVELS / 127.5 - 1,
        LEVELS.astype(np.float32),
        LEVELS.astype(np.uint16) * 257,
        LEVELS.astype(int) // 51,
        torch.from_numpy(LEVELS),
    ],
    ids=["grey", "HW1", "RGBA", "CHW", "0..1", "-1..1", "0..255", "16 bits", "0..5", "tensor"],
)
def test_any_picture_becomes_rgb(picture):
    script["picture"] = picture
    with EnvPool(GymSettings(SCRIPTED), 1, seed=0, render=True) as pool:
        np.testing.assert_array_equal(pool.render(), np.dstack([LEVELS] * 3), strict=True)


def test_a_dark_picture_keeps_the_scale_of_those_before():
    pictures = PictureConverter()
    assert [pictures.convert(np.full((5, 5), x)).max() for x in (200.0, 1.0)] == [200, 1]
    with pytest.raises(ValueError, match=r"picture has the shape \(5, 5, 2\)"):
        pictures.convert(np.zeros((5, 5, 2)))
