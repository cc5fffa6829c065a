import numpy as np
import pytest
from safetensors.numpy import load, save

from rainbowx.envs.atari import emulator
from rainbowx.envs.atari.games import list_games
from rainbowx.envs.gymnasium import env as gym
from rainbowx.envs.pool import EnvPool, _checksum
from rainbowx.envs.settings import AtariSettings, GymSettings
from rainbowx.errors import InputError
from tests.envs.playing import episodes_in, step, trace

CARTPOLE = GymSettings("CartPole-v1", history=2)


def check_restores(settings, stretches, count=1, workers=0):
    """Play the stretches in turn. Then play each again elsewhere, from the state at its start."""
    states, traces = [], []
    with (
        EnvPool(settings, count, seed=0) as first,
        EnvPool(settings, count, seed=1, workers=workers) as second,
    ):
        for seed, steps in enumerate(stretches):
            states.append(save(first.state()))
            traces.append(trace(first, steps, seed))
        states.append(save(first.state()))
        for seed, steps in reversed(list(enumerate(stretches))):
            assert second.restore(load(states[seed])) == []
            assert trace(second, steps, seed) == traces[seed]
            assert save(second.state()) == states[seed + 1]
    return [digest for stretch in traces for digest in stretch]


@pytest.mark.parametrize("game", ["qbert", "tetris", "breakout"])
def test_sticky_games_carry_on_bit_for_bit(game):
    settings = AtariSettings(game, sticky=0.25, life_terminal=True, max_frames=1500)
    assert episodes_in(check_restores(settings, [1, 2, 270, 120, 30]))


@pytest.mark.slow
@pytest.mark.parametrize("game", list_games())
def test_every_game_carries_on_bit_for_bit(game):
    settings = AtariSettings(game, sticky=0.25, life_terminal=True, max_frames=3200)
    assert episodes_in(check_restores(settings, [1, 300, 250, 270, 280, 200]))


def test_a_state_opens_with_another_number_of_workers():
    check_restores(AtariSettings("pong", sticky=0.25, max_frames=100), [10, 25], 3, workers=2)
    assert episodes_in(check_restores(CARTPOLE, [1, 40, 40], count=3, workers=2))


@pytest.mark.parametrize("settings", [AtariSettings("qbert", sticky=0.25), CARTPOLE], ids=str)
def test_taking_states_changes_nothing(settings):
    with EnvPool(settings, 1, seed=0) as watched, EnvPool(settings, 1, seed=0) as left_alone:
        for seed in range(60):
            watched.state()
            assert trace(watched, 1, seed) == trace(left_alone, 1, seed)


def test_a_useless_snapshot_falls_back_on_the_whole_episode(monkeypatch):
    monkeypatch.setattr(emulator, "SNAPSHOT_PERIOD_FRAMES", 1)
    # This leaves Q*bert in the middle of a frame, which restoring a snapshot does not undo.
    monkeypatch.setattr(emulator.Emulator, "_settle", lambda self: self.ale.reset_game())
    digests, digest = [], emulator.Emulator._digest
    monkeypatch.setattr(
        emulator.Emulator, "_digest", lambda self: digests.append(1) or digest(self)
    )
    with EnvPool(AtariSettings("qbert", frame_skip=1, noop_max=0), 1, seed=0) as pool:
        trace(pool, 50)
        state, expected = pool.state(), trace(pool, 30)
        digests.clear()
        assert pool.restore(state) == []
        assert len(digests) == 3  # One for each attempt, and one for the state that the pool keeps.
        assert trace(pool, 30) == expected


def test_an_endless_episode_keeps_a_bounded_record(monkeypatch):
    monkeypatch.setattr(emulator, "SNAPSHOT_PERIOD_FRAMES", 64)
    monkeypatch.setattr(emulator, "MAX_RECORD_FRAMES", 200)
    settings = AtariSettings("pong", sticky=0.25, max_frames=None)
    check_restores(settings, [100, 50, 20])
    with EnvPool(settings, 1, seed=0) as pool:
        trace(pool, 200)
        assert len(pool.state()["0.presses"]) <= 200 + 64


def test_an_episode_past_the_record_s_limit_starts_anew(monkeypatch):
    monkeypatch.setattr(gym, "MAX_RECORD_STEPS", 5)
    with EnvPool(GymSettings("MountainCar-v0"), 1, seed=0) as pool:
        trace(pool, 20)
        assert len(pool.state()["0.actions"]) == 5
        assert pool.restore(pool.state()) == [0]


def test_an_environment_that_does_not_repeat_itself_starts_anew_and_is_named():
    settings = GymSettings("tests.envs.toys:Unrepeatable", history=2)
    with EnvPool(settings, 2, seed=0) as pool:
        for _ in range(2):
            step(pool, 1, active=[False, True])
        assert pool.restore(pool.state()) == [1]
        assert not pool.obs.any()
        assert episodes_in(trace(pool, 3)) == [(0, 8, 3), (1, 8, 3)]


def test_another_release_of_the_emulator_starts_new_episodes(monkeypatch):
    with EnvPool(AtariSettings("pong"), 2, seed=0) as pool:
        trace(pool, 20)
        state = pool.state()
        monkeypatch.setattr("rainbowx.envs.pool.version", lambda _: "99")
        assert pool.restore(state) == [0, 1]
        assert (pool.obs == pool.obs[:, :1]).all()


def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing():
    with EnvPool(CARTPOLE, 2, seed=0) as pool, EnvPool(CARTPOLE, 3, seed=0) as other:
        trace(pool, 5)
        good = pool.state()
        flipped = {**good, "1.actions": 1 - good["1.actions"]}
        cut = {name: array for name, array in good.items() if name != "0.score"}
        for state in (flipped, cut, {}):
            with pytest.raises(InputError, match="damaged"):
                pool.restore(state)
        with pytest.raises(InputError, match="another number"):
            pool.restore(other.state())
        np.testing.assert_equal(pool.state(), good)


def test_more_sticky_draws_than_frames_are_refused():
    with EnvPool(AtariSettings("pong", sticky=0.25), 1, seed=0) as pool:
        state = pool.state()
        version, _ = state.pop("format")
        state["0.counts"] = np.array([0, 2**62, 2**62, 0, 0])
        state["format"] = np.array([version, _checksum(state)])
        with pytest.raises(InputError, match="counts is wrong"):
            pool.restore(state)
