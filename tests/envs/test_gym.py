import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from rainbowx.envs.pool import EnvPool, Episode, probe
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError, RunError
from tests.envs.playing import episodes_in, step, trace
from tests.envs.toys import sample_of
from tests.reference.preprocessing import area_resize

COUNTER, SAMPLER = "tests.envs.toys:Counter", "tests.envs.toys:Sampler"


def first_frame(space, **settings):
    with EnvPool(GymSettings(SAMPLER, {"space": space}, **settings), 1, seed=0) as pool:
        assert pool.obs.shape == (1, 1, *pool.spec.frame_shape)
        return pool.obs[0, 0].copy(), pool.spec.image


def test_cartpole_is_the_real_one():
    settings = GymSettings("CartPole-v1")
    assert str(probe(settings)) == "Box((4,), float32) as a vector of 4; actions: Discrete(2)"
    theirs = gymnasium.make("CartPole-v1")
    with EnvPool(settings, 1, seed=0) as pool:
        for _ in range(3):
            observation, _ = theirs.reset(seed=int(pool.state()["0.counts"][0]))
            terminated = False
            while not terminated:
                ours = step(pool, 1)
                np.testing.assert_array_equal(ours.obs[0, 0], observation)
                observation, reward, terminated, _, _ = theirs.step(1)
                np.testing.assert_array_equal(ours.next_obs[0, 0], observation)
                assert (ours.reward[0], ours.terminated[0]) == (reward, terminated)


def test_two_episodes_of_four_steps_are_eight_transitions():
    settings = GymSettings(COUNTER, {"rewards": [1, 2, 4, 8]}, history=2)
    with EnvPool(settings, 1, seed=0) as pool:
        steps = [step(pool, 1) for _ in range(8)]
    assert [one.obs[0, :, 0].tolist() for one in steps] == [[0, 0], [0, 1], [1, 2], [2, 3]] * 2
    assert [one.next_obs[0, :, 0].tolist() for one in steps] == [[0, 1], [1, 2], [2, 3], [3, 4]] * 2
    assert [one.reward[0] for one in steps] == [1, 2, 4, 8] * 2
    assert [one.terminated[0] for one in steps] == [False, False, False, True] * 2


@pytest.mark.parametrize(("clip", "stored"), [(1, [1, 0.5, -1, 0]), ("sign", [1, 1, -1, 0])])
def test_the_score_is_raw(clip, stored):
    settings = GymSettings(COUNTER, {"rewards": [7, 0.5, -3, 0]}, reward_clip=clip)
    with EnvPool(settings, 1, seed=0) as pool:
        steps = [step(pool, 0) for _ in range(4)]
    assert [one.reward[0] for one in steps] == stored
    assert steps[-1].games == [Episode(0, 4.5, 4)]


@pytest.mark.parametrize(
    ("name", "max_steps", "steps"),
    [
        (COUNTER, 1, 1),
        ("tests.envs.toys:Toys/Counter-v0", None, 2),
        ("tests.envs.toys:Toys/Counter", 4, 4),
    ],
)
def test_truncation_keeps_the_final_frame(name, max_steps, steps):
    settings = GymSettings(name, {"rewards": [1] * 9}, max_steps=max_steps)
    with EnvPool(settings, 1, seed=0) as pool:
        last = [step(pool, 1) for _ in range(steps)][-1]
        assert (last.truncated[0], last.terminated[0]) == (True, False)
        assert (last.next_obs[0, 0, 0], pool.obs[0, 0, 0]) == (steps, 0)


def test_inactive_environments_stand_still():
    with EnvPool(GymSettings(COUNTER, history=3), 2, seed=0) as pool:
        step(pool, 1)
        for _ in range(4):
            last = step(pool, np.uint8(1), active=[True, False])
            assert (last.reward[1], last.terminated[1], last.truncated[1]) == (0, False, False)
            assert last.next_obs[1, :, 0].tolist() == pool.obs[1, :, 0].tolist() == [0, 0, 1]
        assert episodes_in(trace(pool, 2)) == [(0, 8, 3), (1, 8, 3)]


def test_discrete_actions_may_start_anywhere():
    settings = GymSettings(COUNTER, {"action_space": Discrete(3, start=-1)})
    with EnvPool(settings, 3, seed=0) as pool:
        assert step(pool, [0, 1, 2]).next_obs[:, 0, 1].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "space",
    [
        MultiDiscrete([2, 3, 2], start=[1, 0, -1]),
        Tuple([Discrete(3), MultiBinary(2)]),
        Dict(a=Discrete(4, start=2), b=MultiDiscrete([[3]])),
    ],
    ids=str,
)
def test_compound_actions_are_numbered_once_each(space):
    spec = probe(GymSettings(COUNTER, {"action_space": space}))
    members = [spec.action(number) for number in range(spec.actions)]
    assert len(set(map(repr, members))) == len(members) == 12
    assert all(map(space.contains, members))
    with EnvPool(GymSettings(SAMPLER, {"space": space, "action_space": space}), 1, 0) as pool:
        assert not step(pool, 11).games


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (Box(-1, 1, (3,), np.float64), np.float32),
        (Box(-1, 1, (), np.float32), np.float32),
        (Box(-1, 1, (200, 20), np.float32), np.float32),
        (Box(0, 2, (3, 3), np.uint8), np.uint8),
        (Box(0, 1, (3, 3, 2), bool), np.uint8),
        (Discrete(5, start=2), np.int64),
        (Dict(a=Discrete(2), b=Box(0, 1, (2, 2))), np.float32),
    ],
    ids=str,
)
def test_what_is_not_an_image_is_flattened(space, dtype):
    frame, image = first_frame(space)
    assert (frame.dtype, image) == (dtype, False)
    expected = gymnasium.spaces.flatten(space, sample_of(space)).astype(dtype)
    np.testing.assert_array_equal(frame, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(20, 30, 3), (3, 20, 30), (20, 30, 1), (1, 20, 30), (20, 30)])
def test_images_are_channels_first_resized_and_greyed(shape, dtype):
    space = Box(0, 255, shape, dtype)
    given = sample_of(space)
    planes = (given.transpose(2, 0, 1) if shape[-1] < 4 else given).squeeze()
    frame, image = first_frame(space)
    assert image
    np.testing.assert_array_equal(frame, planes, strict=True)

    tolerance = 0 if dtype == np.uint8 else 1.5  # The reference works in whole levels.
    small, _ = first_frame(space, size=(8, 9))
    np.testing.assert_allclose(small, area_resize(planes, (8, 9)), atol=tolerance)
    grey, _ = first_frame(space, grey=True)
    luma = np.tensordot([0.299, 0.587, 0.114], planes, 1) if planes.ndim == 3 else planes
    np.testing.assert_allclose(grey, luma, atol=0.501)
    assert (small.dtype, grey.dtype) == (dtype, dtype)


def test_rendering_needs_to_be_asked_for():
    with EnvPool(GymSettings("CartPole-v1"), 2, seed=0, render=True) as pool:
        picture = pool.render(1)
        assert (picture.shape, picture.dtype, pool.frames_per_second) == (
            (400, 600, 3),
            "uint8",
            50,
        )
    with EnvPool(GymSettings(COUNTER), 1, seed=0, render=True) as pool:
        with pytest.raises(InputError, match="render_mode"):
            pool.render(0)
        assert step(pool, 0).reward[0] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GymSettings("CartPol-v1"), "Did you mean 'CartPole-v1'"),
        (GymSettings("what is this?"), "Unknown environment"),
        (GymSettings("tests.envs.toys:Countr"), "Did you mean 'Counter'"),
        (GymSettings("no_such_module:make"), "Cannot import 'no_such_module'"),
        (GymSettings("tests.envs.toys:not_an_environment"), "it gave int"),
        (GymSettings("CartPole-v1", {"gravty": 3}), "unexpected keyword argument 'gravty'$"),
        (GymSettings("Pendulum-v1"), "continuous"),
        (GymSettings("CartPole-v1", size=8), "size and grey are for images"),
        (GymSettings(SAMPLER, {"space": Sequence(Discrete(2))}), "no fixed size"),
        (GymSettings(SAMPLER, {"space": Box(0, 255, (9, 9, 2), np.uint8)}, grey=True), "RGB"),
        (GymSettings(COUNTER, {"action_space": MultiBinary(40)}), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_environment_is_refused_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        probe(settings)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"trouble": "shape"}, r"shape \(1,\), not \(2,\)"), ({"rewards": [np.nan]}, "reward is nan")],
)
def test_an_environment_that_breaks_its_contract_stops_the_run(kwargs, message):
    with pytest.raises(RunError, match=message):
        step(EnvPool(GymSettings(COUNTER, kwargs, reward_clip="sign"), 1, seed=0), 0)


def test_misuse_is_refused_and_changes_nothing():
    settings = GymSettings(COUNTER)
    for count, seed, workers in [(0, 0, 0), (1, -1, 0), (1, 0.5, 0), (1, 0, -1)]:
        with pytest.raises(InputError):
            EnvPool(settings, count, seed, workers)
    with EnvPool(settings, 2, seed=0) as pool:
        for actions in ([0], [0, 2], [-1, 0], [0.5, 0], [np.nan, 0], ["a", "b"], [[0, 1], [1, 0]]):
            with pytest.raises(InputError, match="actions must"):
                pool.send(actions)
        with pytest.raises(InputError, match="active"):
            pool.send([0, 0], active=[0])
        with pytest.raises(RunError, match="needs a send"):
            pool.receive()
        pool.send([1.0, 0.0])
        with pytest.raises(RunError, match="between"):
            pool.state()
        assert pool.receive().next_obs.tolist() == [[[1, 1]], [[1, 0]]]
    with pytest.raises(RunError, match="closed"):
        pool.send([0, 0])
    assert pool.obs[0, 0, 0] == 1
