import numpy as np
import pytest

from rainbowx import Replay
from tests.replay.stamps import count_on, stamped


def with_errors(errors, **settings):
    replay = count_on(stamped(n_step=1, **settings), 0, len(errors))
    replay.update_priorities(replay.keys, errors)
    return replay


def test_one_huge_priority_beside_the_newest_does_not_stall():
    replay = count_on(stamped(64, alpha=1), 0, 100)
    replay.update_priorities(replay.keys, [1e-6] * 61 + [1e9, 1e-6, 1e-6])
    assert (replay.sample(32).key == 97).all()


@pytest.mark.parametrize("steps", [0, 2])
def test_nothing_to_sample_raises(steps):
    replay = count_on(stamped(), 0, steps)
    assert replay.sampleable() == 0
    with pytest.raises(ValueError, match="nothing to sample"):
        replay.sample(1)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_error_is_named_and_changes_nothing(bad, alpha):
    replay = with_errors([1, 1, 1], alpha=alpha)
    with pytest.raises(ValueError, match=r"errors\[2\]"):
        replay.update_priorities([0, 1, 2], [100, 100, bad])
    assert count_on(replay, 3, 4).priorities().tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("key", [-1, 3])
def test_a_key_that_was_never_issued_is_refused(key):
    with pytest.raises(ValueError, match=rf"keys\[1\] is {key}"):
        with_errors([1, 1, 1]).update_priorities([0, key], [1, 1])


@pytest.mark.parametrize("alpha", [0.5, 10])
def test_extreme_errors_stay_sampleable(alpha):
    assert with_errors([0, 0], alpha=alpha).sample(2).key.tolist() == [0, 1]
    assert with_errors([1e308, 1e308], alpha=alpha).sample(2).weight.tolist() == [1, 1]


def test_stale_keys_change_nothing():
    replay = count_on(stamped(16, n_step=1), 0, 16)
    keys = replay.sample(8).key
    count_on(replay, 16, 32).update_priorities(keys, [100] * 8)
    assert (count_on(replay, 32, 33).priorities() == 1).all()
    assert not replay.priorities(keys).any()


def test_the_key_overwritten_last_does_not_read_its_successor_s_priority():
    replay = count_on(stamped(16, n_step=1), 0, 17)
    assert replay.priorities([0, 1, 16]).tolist() == [0, 1, 1]


def test_alpha_is_applied_once_and_the_maximum_never_decays():
    replay = with_errors([100, 4])
    replay.update_priorities(0, 9)
    assert count_on(replay, 2, 3).priorities().tolist() == [3, 2, 10]


def test_weights_are_divided_by_the_batch_s_largest():
    replay = with_errors([1, 2, 4, 8], alpha=1)
    batches = (replay.sample(2, beta=1) for _ in range(100))
    assert next(b for b in batches if b.key.tolist() == [2, 3]).weight.tolist() == [1, 0.5]


def test_draws_follow_the_priorities():
    replay = with_errors([1, 4, 9, 16])
    keys = np.concatenate([replay.sample(3).key for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(keys) / len(keys), [0.1, 0.2, 0.3, 0.4], atol=0.015)


def test_alpha_zero_is_uniform():
    batch = with_errors([0, 1, 100, 1e6], alpha=0).sample(400, beta=1)
    assert np.bincount(batch.key).tolist() == [100] * 4
    assert (batch.weight == 1).all()


def test_the_seed_fixes_the_draws():
    keys = [with_errors([1] * 60, seed=seed).sample(8).key.tolist() for seed in (0, 0, 1)]
    assert keys[0] == keys[1] != keys[2]


def test_members_have_separate_priorities_and_maxima():
    replay = with_errors([4, 9], members=2)
    replay.update_priorities([0], [1e12], member=1)
    count_on(replay, 2, 3)
    assert replay.priorities().tolist() == [2, 3, 3]
    assert replay.priorities(member=1).tolist() == [1e6, 1, 1e6]
    assert 1 in replay.sample(8).key and 1 not in replay.sample(8, member=1).key
    with pytest.raises(ValueError, match="member is 2"):
        replay.sample(1, member=2)


def test_the_largest_ensemble_is_saved_and_loaded(tmp_path):
    replay = with_errors([4, 9], members=256)
    replay.update_priorities([1], [25], member=255)
    replay.save(tmp_path / "replay")
    assert Replay.load(tmp_path / "replay").priorities(member=255).tolist() == [1, 5]


@pytest.mark.parametrize("chance", [0.4, 1e-12])
def test_the_bootstrap_mask_is_independent_but_never_empty(chance):
    # Three turns of the ring: an overwritten slot must not stay with the members that had it.
    replay = count_on(stamped(4000, n_step=1, members=3, member_probability=chance), 0, 12_000)
    replay.update_priorities(replay.keys, np.ones(4000), member=1)
    masks = np.array([replay.priorities(member=member) > 0 for member in range(3)])
    assert [replay.sampleable(member) for member in range(3)] == masks.sum(axis=1).tolist()
    assert masks[2, replay.sample(500, member=2).key - 8000].all()
    sizes = np.bitwise_count(np.arange(1, 8))
    law = chance**sizes * (1 - chance) ** (3 - sizes)
    fractions = np.bincount([1, 2, 4] @ masks, minlength=8) / 4000
    assert fractions[0] == 0
    np.testing.assert_allclose(fractions[1:], law / law.sum(), atol=0.025)
