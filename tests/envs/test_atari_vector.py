import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from rainbowx import AtariVectorEnv
from rainbowx.errors import InputError, RunError

FIRE = 1


def transitions(envs, count):
    """Environment 0's first transitions under FIRE, gathered as the autoreset mode requires."""
    mode, kept = envs.metadata["autoreset_mode"], []
    obs, _ = envs.reset(seed=0)
    while len(kept) < count:
        next_obs, reward, terminated, truncated, info = envs.step([FIRE] * envs.num_envs)
        ended = terminated | truncated
        final = info["final_obs"][0] if ended[0] and "final_obs" in info else next_obs[0]
        kept.append((obs[0].tobytes(), reward[0], final.tobytes(), terminated[0], truncated[0]))
        obs = next_obs
        if ended[0] and mode == AutoresetMode.NEXT_STEP:
            obs, reward, terminated, truncated, _ = envs.step([FIRE] * envs.num_envs)
            assert (reward[0], terminated[0], truncated[0]) == (0, False, False)
        elif ended.any() and mode == AutoresetMode.DISABLED:
            obs, _ = envs.reset(options={"reset_mask": ended})
    return kept


@pytest.mark.parametrize(
    ("settings", "count", "ends"),
    [({"noop_max": 0, "max_frames": 16}, 8, 2), ({"life_terminal": True, "sticky": 0.1}, 135, 5)],
)
def test_every_autoreset_mode_gives_the_same_transitions(settings, count, ends):
    results = []
    for mode in ("SameStep", "next_step", AutoresetMode.DISABLED):
        with AtariVectorEnv("breakout", 2, autoreset_mode=mode, **settings) as envs:
            results.append(transitions(envs, count))
    assert results[0] == results[1] == results[2]
    assert sum(terminated or truncated for *_, terminated, truncated in results[0]) == ends


def test_spaces_types_and_rendering():
    with AtariVectorEnv("ALE/Pong-v5", 2, render_mode="rgb_array", size=(40, 30)) as envs:
        assert isinstance(envs, gymnasium.vector.VectorEnv)
        assert envs.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
        assert envs.single_observation_space.shape == (4, 40, 30)
        assert envs.reset()[0] in envs.observation_space
        obs, reward, terminated, truncated, info = envs.step(envs.action_space.sample())
        assert obs in envs.observation_space
        assert (reward.dtype, terminated.dtype, truncated.dtype) == (np.float32, bool, bool)
        assert set(info) == {"lives", "_lives", "life_lost", "_life_lost"}
        assert [picture.shape for picture in envs.render()] == [(210, 160, 3)] * 2
    assert envs.closed


def test_a_lost_life_is_reported_without_ending_the_episode():
    with AtariVectorEnv("breakout") as envs:
        lives, terminated = [envs.reset(seed=0)[1]["lives"][0]], [False]
        while not terminated[0]:
            _, _, terminated, _, info = envs.step(FIRE)
            if info["life_lost"][0]:
                lives.append(info.get("final_info", info)["lives"][0])
        assert lives == [5, 4, 3, 2, 1, 0]
        assert info["lives"][0] == 5


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_seed_always_starts_the_same_new_episode(mode):
    with AtariVectorEnv("breakout", autoreset_mode=mode, life_terminal=True, sticky=0.25) as envs:
        first = transitions(envs, 1)
        while not envs.step(FIRE)[2][0]:
            pass
        assert envs.reset(seed=0)[1]["lives"][0] == 5
        assert transitions(envs, 1) == first


def test_seeds_and_masked_resets_follow_gymnasium():
    def play():
        return np.stack([envs.step([2 + i % 2] * 3)[0] for i in range(25)], axis=1)

    with AtariVectorEnv("pong", 3, sticky=0.25) as envs:
        start, _ = envs.reset(seed=5)
        played = play()
        assert (played[0] != played[1]).any()
        envs.reset(seed=[7, 6, 5])
        np.testing.assert_array_equal(play(), played[::-1])

        obs, info = envs.reset(seed=5, options={"reset_mask": np.array([False, True, False])})
        np.testing.assert_array_equal(obs, [played[2, -1], start[1], played[0, -1]])
        assert info["_lives"].tolist() == [False, True, False]
        np.testing.assert_array_equal(play()[1], played[1])


@pytest.mark.parametrize("workers", [0, 1])
def test_what_is_returned_is_the_caller_s(workers):
    with AtariVectorEnv("pong", 2, workers) as envs:
        envs.reset(seed=0)
        kept = [envs.step([0, 0])[0] for _ in range(20)]
        copies = []
        envs.reset(seed=0)[0][:] = 0
        for _ in range(20):
            obs = envs.step([0, 0])[0]
            copies.append(obs.copy())
            obs[:] = 0
    np.testing.assert_array_equal(kept, copies)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_it_works_under_gymnasium_s_wrappers(mode):
    envs = AtariVectorEnv("ms_pacman", 2, autoreset_mode=mode, noop_max=0, max_frames=400)
    envs = wrappers.RecordEpisodeStatistics(envs)
    envs = wrappers.DictInfoToList(wrappers.ClipReward(envs, -1, 1))
    envs.reset(seed=0)
    steps = [envs.step(np.array([FIRE, 0])) for _ in range(100)]
    envs.close()
    episodes = [(info["episode"]["l"], info["episode"]["r"]) for info in steps[-1][4]]
    dots = sum(step[1] for step in steps)  # Each is worth 10 before it is clipped.
    assert dots.all()
    assert episodes == [(100, 10 * count) for count in dots]


def test_asynchronous_steps_give_each_environment_the_same_episodes():
    options = {"game": "breakout", "num_envs": 3, "sticky": 0.25, "max_frames": 80}
    table = np.random.default_rng(0).integers(4, size=(40, 3))
    with AtariVectorEnv(**options) as envs:
        envs.reset(seed=0)
        expected = []
        for actions in table:
            envs.step_async(actions)
            expected.append(envs.step_wait())

    with AtariVectorEnv(**options, workers=2) as envs:
        envs.reset(seed=0)
        taken = np.zeros(3, int)
        envs.send(table[0, [2, 0]], env_ids=[2, 0])
        with pytest.raises(RunError, match="still taking a step"):
            envs.send([0], env_ids=[1])
        while taken.min() < len(table):
            obs, _, _, truncated, info = envs.recv()
            for row, env in enumerate(info["env_id"]):
                wanted = expected[taken[env]]
                np.testing.assert_array_equal(obs[row], wanted[0][env])
                if truncated[row]:
                    np.testing.assert_array_equal(
                        info["final_obs"][row], wanted[4]["final_obs"][env]
                    )
                taken[env] += 1
            ids = [0] if info["env_id"][0] == 0 else [1, 2]
            if ids := [env for env in ids if taken[env] < len(table)]:
                envs.send(table[taken[ids], ids], ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"game": "pnog"}, "Did you mean 'pong'"),
        ({"frameskip": 2}, "Did you mean 'frame_skip'"),
        ({"num_envs": 0}, "number of environments"),
        ({"num_envs": 5000, "size": 4096, "history": 1000}, "GiB is free"),
        ({"autoreset_mode": "later"}, "autoreset_mode"),
        ({"render_mode": "human"}, "render_mode"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        AtariVectorEnv(**{"game": "pong", **options})


def test_misuse_is_refused():
    with AtariVectorEnv("pong", 2, autoreset_mode="Disabled", noop_max=0, max_frames=4) as envs:
        with pytest.raises(ResetNeeded):
            envs.step([0, 0])
        for arguments in ({"seed": [1]}, {"seed": -1}, {"options": {"reset_mask": [1, 0]}}):
            with pytest.raises(InputError):
                envs.reset(**arguments)
        envs.reset()
        for actions, ids in [([0, 6], None), ([0], None), ([0, 0], [1, 1]), ([0], [2])]:
            with pytest.raises(InputError):
                envs.send(actions, ids)
        with pytest.raises(RunError, match="nothing to wait for"):
            envs.step_wait()
        assert envs.step([0, 0])[3].all()
        with pytest.raises(ResetNeeded, match="have ended"):
            envs.step([0, 0])
    with pytest.raises(RunError, match="closed"):
        envs.reset()


def test_it_works_under_gymnasium_s_observation_wrappers():
    envs = AtariVectorEnv("pong", 2, autoreset_mode="NextStep", noop_max=0, max_frames=8)
    envs = wrappers.NormalizeObservation(wrappers.FlattenObservation(envs))
    envs.reset(seed=0)
    steps = [envs.step(np.array([0, 0])) for _ in range(5)]
    envs.close()
    assert steps[-1][0].shape == (2, 4 * 84 * 84)
    assert [step[3][0] for step in steps] == [False, True, False, False, True]


def test_each_environment_has_its_seed():
    with AtariVectorEnv("pong", 2) as envs:
        assert len(set(envs.np_random_seed)) == 2
        envs.reset(seed=5)
        assert envs.np_random_seed == (5, 6)
        envs.reset(seed=[None, 9])
        assert envs.np_random_seed == (5, 9)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_the_unclipped_score_is_in_the_info(mode):
    def play(reward_clip):
        settings = {"reward_clip": reward_clip, "max_frames": 600, "autoreset_mode": mode}
        with AtariVectorEnv("ms_pacman", **settings) as envs:
            envs.reset(seed=0)
            total, info = 0, {}
            while "score" not in info:
                _, reward, _, _, info = envs.step([3])
                total += reward[0]
            return total, info["score"][info["_score"]].tolist()

    (clipped, score), (raw, _) = play(1), play(None)
    assert score == [raw] and 0 < clipped < raw
