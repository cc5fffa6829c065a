"""The protocol's corners, on a console that follows a script."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from ale_py import Action

from rainbowx.envs.atari import emulator
from rainbowx.envs.pool import EnvPool, Episode
from rainbowx.envs.settings import AtariSettings
from tests.envs.playing import step


@dataclass
class Snapshot:
    data: bytes

    def serialize(self):
        return self.data


class Console:
    """Its screen at frame t is [t, 10 − t]. Episode number g lasts lengths[g] frames."""

    def __init__(self):
        self.lengths, self.rewards, self.pressed = {}, {}, []
        self.game, self.frame = -1, 0

    def act(self, action):
        self.pressed.append(action)
        self.frame += 1
        return self.rewards.get(self.frame, 0)

    def game_over(self):
        return self.frame >= self.lengths.get(self.game, 10**9)

    def reset_game(self):
        self.game, self.frame = self.game + 1, 0

    def getScreenGrayscale(self):
        return np.array([[self.frame % 11, 10 - self.frame % 11]], np.uint8).repeat(16, axis=1)

    def getScreen(self, out=None):
        indices = 2 * self.getScreenGrayscale() + 100
        if out is not None:
            np.asarray(out)[:] = indices
        return indices

    def cloneState(self):
        return Snapshot(np.array([self.game, self.frame]).tobytes())

    def restoreState(self, state):
        self.game, self.frame = np.frombuffer(state.data, int).tolist()

    def getScreenDims(self):
        return 1, 32

    def getMinimalActionSet(self):
        return [Action.NOOP, Action.FIRE, Action.LEFT]

    def lives(self):
        return 0


@pytest.fixture
def console(monkeypatch):
    scripted = Console()
    power_on = scripted.cloneState()
    monkeypatch.setattr(emulator, "_spares", [])
    monkeypatch.setattr(emulator, "_load", lambda _: (scripted, power_on))
    monkeypatch.setattr(emulator, "ALEState", Snapshot)
    return scripted


def make_pool(seed=0, **settings):
    return EnvPool(AtariSettings("pong", **{"size": (1, 2), "noop_max": 0, **settings}), 1, seed)


@pytest.mark.parametrize("end", range(1, 9))
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_an_end_inside_the_skip_shows_the_last_two_frames(console, flag, end):
    console.lengths = {0: end} if flag == "terminated" else {}
    with make_pool(max_frames=end if flag == "truncated" else None) as pool:
        last = [step(pool, 0) for _ in range((end + 3) // 4)][-1]
        assert (last.terminated[0], last.truncated[0]) == (
            flag == "terminated",
            flag == "truncated",
        )
        assert last.next_obs[0, -1].tolist() == [[end, 10 - (end - 1)]]
        assert pool.obs[0].tolist() == [[[0, 10]]] * 4


@pytest.mark.parametrize(
    ("clip", "stored"), [(1, [1, 1, -1]), ("sign", [1, 1, -1]), (5, [5, 4, -3]), (None, [7, 4, -3])]
)
def test_the_score_is_raw_and_the_clip_comes_after_the_sum(console, clip, stored):
    console.rewards, console.lengths = {1: 3, 4: 4, 5: 5, 6: -1, 12: -3}, {0: 12}
    with make_pool(reward_clip=clip) as pool:
        steps = [step(pool, 0) for _ in range(3)]
    assert [one.reward[0] for one in steps] == stored
    assert steps[-1].games == [Episode(env=0, score=8, steps=3)]


def test_a_game_that_ends_during_the_no_ops_gives_a_fresh_episode(console):
    console.lengths = {0: 1}
    with make_pool(noop_max=30) as pool:
        assert (console.game, console.game_over()) == (1, False)
        first = step(pool, 0)
    assert not first.terminated[0]
    assert not first.games


def test_a_reset_presses_only_no_op_from_1_to_noop_max_times(console):
    counts = Counter()
    for seed in range(60):
        console.pressed.clear()
        make_pool(seed, noop_max=3).close()
        assert set(console.pressed) == {0}
        counts[len(console.pressed)] += 1
    assert set(counts) == {1, 2, 3}


def test_fire_on_reset_is_one_step_after_the_no_ops(console):
    make_pool(noop_max=1, fire_on_reset=True).close()
    assert console.pressed == [0, 1, 1, 1, 1]


def test_an_action_sticks_at_each_frame_with_the_given_chance(console):
    with make_pool(sticky=0.25) as pool:
        for i in range(3000):
            step(pool, 1 + i % 2)
    pressed = np.array([0, *console.pressed])
    wanted = np.tile(np.repeat([Action.FIRE.value, Action.LEFT.value], 4), 1500)
    before, now = pressed[:-1], pressed[1:]
    assert ((now == wanted) | (now == before)).all()
    assert np.mean((now == before)[before != wanted]) == pytest.approx(0.25, abs=0.025)
