"""Real games, against Gymnasium's wrappers and the rules of the protocol."""

import ale_py
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rainbowx.envs.atari.games import list_games
from rainbowx.envs.pool import EnvPool, probe
from rainbowx.envs.settings import AtariSettings
from rainbowx.errors import InputError
from tests.envs.playing import episodes_in, step, trace

FIRE = 1


def check_against_gymnasium(game, steps, frame_skip=4, size=(84, 84), full=False, **variant):
    """Returns the number of games that ended on the way."""
    theirs = ale_py.AtariEnv(
        game, frameskip=1, repeat_action_probability=0.0, full_action_space=full, **variant
    )
    theirs = AtariPreprocessing(theirs, 0, frame_skip, screen_size=size[::-1])
    theirs = FrameStackObservation(theirs, 4)
    settings = AtariSettings(game, frame_skip, 4, size, 0, full_action_set=full, **variant)
    games = 0
    with EnvPool(settings, 1, seed=0) as pool:
        assert pool.spec.actions == theirs.action_space.n
        expected, _ = theirs.reset()
        for action in np.random.default_rng(0).integers(pool.spec.actions, size=steps):
            assert np.abs(pool.obs[0].astype(int) - expected).max() <= 1
            ours = step(pool, action)
            expected, reward, terminated, _, _ = theirs.step(action)
            assert (ours.reward[0], ours.terminated[0]) == (reward, terminated)
            if terminated:  # Gymnasium's last frame is stale, so it is not compared.
                games += 1
                expected, _ = theirs.reset()
        np.testing.assert_array_equal(pool.render(0), theirs.unwrapped.ale.getScreenRGB())
    return games


@pytest.mark.parametrize(("game", "games"), [("breakout", 2), ("qbert", 1), ("ms_pacman", 1)])
def test_whole_episodes_match_gymnasium_step_by_step(game, games):
    assert check_against_gymnasium(game, 650) >= games


@pytest.mark.parametrize(
    "options",
    [
        {"game": "pong", "frame_skip": 1},
        {"game": "air_raid", "frame_skip": 2, "size": (60, 50)},
        {"game": "breakout", "frame_skip": 3, "full": True, "mode": 8, "difficulty": 1},
    ],
    ids=str,
)
def test_other_settings_match_gymnasium(options):
    check_against_gymnasium(steps=100, **options)


@pytest.mark.slow
@pytest.mark.parametrize("game", list_games())
def test_every_game_matches_gymnasium(game):
    check_against_gymnasium(game, 500)


def test_a_lost_life_ends_the_return_but_not_the_episode():
    with EnvPool(AtariSettings("breakout", life_terminal=True), 1, seed=0) as pool:
        terminals = steps = 0
        while not (last := step(pool, FIRE)).games:
            terminals, steps = terminals + last.terminated[0], steps + 1
            np.testing.assert_array_equal(pool.obs, last.next_obs)
            np.testing.assert_array_equal(last.next_obs[:, :-1], last.obs[:, 1:])
        assert terminals + last.terminated[0] == 5
        assert [game.steps for game in last.games] == [steps + 1]
        assert (pool.obs == pool.obs[:, :1]).all()


def test_pong_never_loses_a_life():
    with EnvPool(AtariSettings("pong", life_terminal=True), 1, seed=0) as pool:
        steps = [step(pool, 0) for _ in range(200)]
    assert sum(one.reward[0] for one in steps) < -1
    assert not any(one.terminated[0] for one in steps)


@pytest.mark.parametrize(("frame_skip", "steps"), [(4, 30), (3, 40), (7, 18)])
def test_the_cap_counts_frames(frame_skip, steps):
    settings = AtariSettings("pong", frame_skip, noop_max=0, max_frames=120)
    with EnvPool(settings, 1, seed=0) as pool:
        played = [step(pool, 0) for _ in range(2 * steps)]
    assert [i + 1 for i, one in enumerate(played) if one.truncated[0]] == [steps, 2 * steps]
    assert not any(one.terminated[0] for one in played)


def test_environments_and_seeds_do_not_share_a_stream():
    settings = AtariSettings("pong", sticky=0.25)
    stacks = []
    for seed in (0, 1, (0, 1)):
        with EnvPool(settings, 2, seed) as pool:
            played = [step(pool, 2 + i % 2).next_obs for i in range(40)]
            stacks += [stack.tobytes() for stack in np.stack(played, axis=1)]
    assert len(set(stacks)) == 6


def test_a_reused_console_plays_as_a_new_one(monkeypatch):
    monkeypatch.setattr("rainbowx.envs.atari.emulator._spares", [])
    traces = []
    for _ in range(2):
        with EnvPool(AtariSettings("seaquest", max_frames=400), 1, seed=0) as pool:
            traces.append(trace(pool, 150))
    assert traces[0] == traces[1]
    assert episodes_in(traces[0])


@pytest.mark.parametrize("name", ["mode", "difficulty"])
def test_a_bad_variant_lists_the_good_ones(name):
    with pytest.raises(InputError, match=rf"pong has no {name} 9; choose from \[0, 1"):
        probe(AtariSettings("pong", **{name: 9}))
