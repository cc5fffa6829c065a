"""Returns and stacks, with gamma 0.5, three steps, and the rewards 1, 2, 4 and 8."""

import numpy as np
import pytest

from tests.replay.stamps import count_on, samples_by_key, stamped


def four_steps(terminal=None, truncated=None):
    replay = stamped()
    for step, reward in enumerate([1, 2, 4, 8]):
        replay.add([step - 1, step], step, reward, step + 1, step == terminal, step == truncated)
    return samples_by_key(replay)


@pytest.mark.parametrize(
    ("terminal", "reward", "discount"), [(None, 3, 0.125), (1, 2, 0), (2, 3, 0), (3, 3, 0.125)]
)
def test_only_an_end_within_the_return_stops_it(terminal, reward, discount):
    first = four_steps(terminal)[0]
    assert (first["reward"], first["discount"]) == (reward, discount)


def test_a_transition_waits_for_its_return():
    assert sorted(four_steps()) == [0, 1]
    assert sorted(four_steps(terminal=3)) == sorted(four_steps(truncated=3)) == [0, 1, 2, 3]


def test_details_give_the_parts_of_the_return():
    first = four_steps(terminal=1)[0]
    assert (first["rewards"], first["horizon"], first["successor"]) == ([1, 2, 0], 2, [0, 1])


def test_no_sample_crosses_the_seam_of_the_ring():
    replay = count_on(stamped(16), 0, 2)
    for stamp in range(2, 50):
        samples = samples_by_key(count_on(replay, stamp, stamp + 1))
        assert sorted(samples) == list(range(max(0, stamp - 15), stamp - 1))
        for key, sample in samples.items():
            assert (sample["obs"], sample["next_obs"]) == ([key - 1, key], [key + 2, key + 3])


@pytest.mark.parametrize(("terminated", "discount"), [(False, 0.25), (True, 0)])
def test_truncation_keeps_the_final_frame(terminated, discount):
    replay = stamped()
    replay.add([0, 0], 0, 1, [0, 1], False, False)
    replay.add([0, 1], 0, 2, [1, 99], terminated, True)
    replay.add([7, 7], 0, 4, [7, 8], False, False)
    first = samples_by_key(replay)[0]
    assert (first["reward"], first["discount"], first["next_obs"]) == (2, discount, [1, 99])


@pytest.mark.parametrize("start", [[7, 7, 7], [0, 0, 7], [2, 3, 4]], ids=["repeat", "zero", "life"])
@pytest.mark.parametrize("flags", [(True, False), (False, True)])
def test_stacks_after_an_end_are_what_the_actor_saw(start, flags):
    replay, seen = stamped(history=3), [[1, 2, 3], start, [*start[1:], 8]]
    replay.add(seen[0], 0, 1, 4, *flags)
    replay.add(seen[1], 0, 2, 8, False, False)
    replay.add(seen[2], 0, 4, 9, True, False)
    samples = samples_by_key(replay)
    assert [samples[key]["obs"] for key in range(3)] == seen
    assert (samples[0]["reward"], samples[0]["next_obs"]) == (1, [2, 3, 4])


def test_a_reset_without_a_flag_truncates():
    samples = samples_by_key(count_on(count_on(stamped(), 1, 3), 100, 104))
    assert [samples[key]["next_obs"] for key in range(3)] == [[2, 3], [2, 3], [102, 103]]
    assert [samples[key]["reward"] for key in range(2)] == [1 + 2 / 2, 2]
    assert [samples[key]["discount"] for key in range(2)] == [0.25, 0.5]


def test_a_next_obs_that_does_not_slide_is_kept_whole():
    replay = stamped(n_step=1)
    replay.add([1, 2], 0, 0, [8, 9], False, False)
    assert samples_by_key(replay)[0]["next_obs"] == [8, 9]


def test_environments_and_episodes_never_mix():
    replay, lengths = stamped(20, envs=3), np.array([1, 2, 7])
    for step in range(30):
        episode, age = divmod(step, lengths)
        stamp = 10_000 * np.arange(3) + 100 * episode + age
        obs = np.stack([stamp - (age > 0), stamp], axis=1)
        replay.add(obs, stamp, [1, 1, 1], stamp + 1, age + 1 == lengths, [False] * 3)
        assert len(replay) == min(20, 3 * (step + 1))
        for sample in samples_by_key(replay).values():
            stamp = sample["action"]
            assert {frame // 100 for frame in sample["obs"] + sample["next_obs"]} == {stamp // 100}
            assert sample["horizon"] == min(3, lengths[stamp // 10_000] - stamp % 100)
            assert sample["next_obs"][-1] == stamp + sample["horizon"]


def test_one_busy_environment_may_use_all_the_capacity():
    replay = stamped(10, envs=2)
    replay.add([-2, -2], 0, 0, -1, False, False, env_ids=1)
    for stamp in range(20):
        replay.add([stamp - 1, stamp], 0, 0, stamp + 1, stamp == 19, False, env_ids=0)
    assert (len(replay), replay.sampleable()) == (10, 10)
    replay.add([-2, -1], 0, 5, -3, True, False, env_ids=[1])
    assert samples_by_key(replay)[21]["obs"] == [-2, -1]
