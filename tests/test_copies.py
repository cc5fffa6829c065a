"""Pickles, forks and overlapping arrays give a right result or an exception, and never a crash."""

import os
import pickle
import signal
from dataclasses import replace
from threading import Event, Thread

import numpy as np
import pytest
from ale_py import ALEInterface

from rainbowx import AtariVectorEnv, Replay, SumTree, _core, _kernels, frames
from rainbowx.errors import RunError
from tests.replay.stamps import add_frames, assert_equal_batches, count_on, drifting_frames, stamped

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def succeeds_in_a_fork(function):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickled_replay_or_tree_carries_on(protocol):
    replay, tree = count_on(stamped(threads=2), 0, 20), SumTree(5)
    replay.origin["env"] = "stamps"
    tree.set([1, 4], [2.0, 0.5])
    twin, twin_tree = pickle.loads(pickle.dumps((replay, tree), protocol))
    assert (twin.threads, twin.origin, replay.copy().origin) == (2, replay.origin, replay.origin)
    assert_equal_batches(twin.sample(8), replay.sample(8))
    assert twin_tree.get(np.arange(5)).tolist() == [0, 2, 0, 0, 0.5]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_compiled_class_refuses_to_be_pickled(protocol):
    members = [*vars(_core).values(), *vars(_kernels).values()]
    classes = [each for each in members if type(each) is type(_core.Replay)]
    assert len(classes) >= 9
    for each in classes:
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(each.__new__(each), protocol)


def test_a_child_can_sample_though_a_thread_was_sampling_at_the_fork():
    replay, done = add_frames(Replay(200), drifting_frames(50, 100), 200), Event()

    def sample():
        while not done.is_set():
            replay.sample(128)

    (thread := Thread(target=sample)).start()
    try:
        assert all(succeeds_in_a_fork(lambda: replay.sample(4)) for _ in range(5))
    finally:
        done.set()
        thread.join()


def test_a_forked_copy_cannot_touch_its_parent_s_environments():
    def refused():
        for call in (envs.recv, envs.step_wait, envs.reset, lambda: envs.step([1])):
            with pytest.raises(RunError, match="forked"):
                call()
        envs.close()

    with AtariVectorEnv("pong", 1, workers=1) as envs, AtariVectorEnv("pong", 1) as twin:
        envs.reset(seed=0), twin.reset(seed=0)
        envs.send([2])
        assert succeeds_in_a_fork(refused)
        assert succeeds_in_a_fork(lambda: twin.step([3]))
        np.testing.assert_array_equal(envs.step_wait()[0], twin.step([2])[0])


def test_arrays_that_overlap_are_refused():
    replay = count_on(stamped(), 0, 20)
    batch = replay.sample(4)
    with pytest.raises(ValueError, match=r"out\.obs and out\.next_obs overlap"):
        replay.sample(4, out=replace(batch, next_obs=batch.obs))
    memory = np.zeros(300, np.uint8)
    image, out = memory[:100].reshape(10, 10), memory[90:115].reshape(5, 5)
    for call in (
        lambda: frames.resize(image, 5, out=out),
        lambda: frames.pool_screens(image.copy(), image, np.arange(256), 5, out=out),
        lambda: frames.to_grey(memory[:75].reshape(5, 5, 3), out=memory[70:95].reshape(5, 5)),
    ):
        with pytest.raises(ValueError, match="overlap"):
            call()


def test_a_screen_reader_needs_a_game():
    with pytest.raises(ValueError, match="loadROM"):
        frames.ScreenReader(ALEInterface())
