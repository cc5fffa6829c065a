import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import numpy as np
import psutil
import pytest

from rainbowx import Replay
from rainbowx.benchmarks.replay import bytes_per_transition, play
from tests.replay.stamps import add_frames, drifting_frames

FRAME_BYTES = 84 * 84


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, 84, 84), dtype=np.uint8)


def in_a_fresh_process(function, *arguments):
    """Resident memory says little in a process that has freed some."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_bytes():
    return psutil.Process().memory_info().rss


def sizes_after_each_turn(capacity):
    frames = np.concatenate([drifting_frames(100, changes) for changes in (0, 9, 90, 200, 2000)])
    replay, sizes, start = Replay(capacity), [], resident_bytes()
    for _ in range(11):
        sizes.append((add_frames(replay, frames, capacity).nbytes, resident_bytes() - start))
    return np.array(sizes).T


def test_nbytes_is_the_resident_memory_and_stays_flat():
    nbytes, resident = in_a_fresh_process(sizes_after_each_turn, 25_000)
    np.testing.assert_allclose(nbytes, resident, rtol=0.02, atol=3 << 20)
    assert nbytes[-1] < 1.02 * nbytes[0]
    assert resident[-1] < resident[0] + (3 << 20)


def test_an_empty_replay_takes_no_memory():
    start, replay = resident_bytes(), Replay(100_000_000, envs=64)
    assert max(replay.nbytes, resident_bytes() - start) < 4 << 20


def test_incompressible_frames_cost_little_more_than_their_size():
    assert add_frames(Replay(5000), noise(5004), 5000).nbytes / 5000 < 7300


def test_a_still_picture_does_not_pile_up():
    replay, frames = Replay(100, (8, 8)), np.zeros((5, 8, 8), np.uint8)
    assert add_frames(replay, frames, 20_000).nbytes < 64 << 10


@pytest.mark.parametrize("lost_life", [True, False])
def test_short_episodes_do_not_store_whole_stacks(lost_life):
    replay, frames = Replay(2000), noise(2004)
    for step in range(2000):
        obs = frames[step : step + 4] if lost_life else frames[[step] * 4]
        replay.add(obs, 0, 0, frames[step + 4], True, False)
    assert replay.nbytes / 2000 < (1.05 if lost_life else 2.1) * FRAME_BYTES


def test_real_play_is_small_and_comes_back_exactly():
    steps = list(islice(play("breakout", 1, life_terminal=True), 600))
    assert bytes_per_transition(steps, 600) < 1000
    replay = Replay(400, n_step=1)
    for step in steps:
        replay.add(*step)
    batch = replay.sample(400)
    assert not batch.discount.all()
    assert np.array_equal(batch.obs, [steps[key].obs[0] for key in batch.key])
    assert np.array_equal(batch.next_obs, [steps[key].next_obs[0] for key in batch.key])


def round_trip_beyond_4_gib(path):
    frames, capacity, start = noise(1000), 620_000, resident_bytes()
    replay = add_frames(Replay(capacity, seed=0), frames, capacity)
    nbytes = replay.nbytes
    replay.save(path)
    expected = replay.sample(256)
    del replay
    batch = Replay.load(path).sample(256)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    assert np.array_equal(batch.key, expected.key)
    assert np.array_equal(batch.obs, frames[batch.key[:, None] % 996 + np.arange(4)])
    return peak - start - nbytes


@pytest.mark.slow
def test_more_than_4_gib_round_trips_without_a_second_copy(tmp_path):
    extra_bytes = in_a_fresh_process(round_trip_beyond_4_gib, path := tmp_path / "replay")
    size = path.stat().st_size
    path.unlink()
    assert size > 2**32
    assert extra_bytes < 256e6
