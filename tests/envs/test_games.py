import subprocess
import sys

import pytest

from rainbowx.envs.atari.games import is_atari_id, list_games, resolve_game
from rainbowx.errors import InputError


@pytest.mark.parametrize(
    "name",
    [
        "ms_pacman",
        "MsPacman",
        " Ms. Pac-Man ",
        "ALE/MsPacman-v5",
        "ale_py:ALE/MsPacman-v5",
        "MsPacmanNoFrameskip-v4",
        "MsPacmanDeterministic-v0",
    ],
)
def test_the_usual_spellings(name):
    assert resolve_game(name) == "ms_pacman"


def test_the_games_are_those_that_ale_registers():
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    specs = [spec for spec in gymnasium.registry.values() if spec.namespace == "ALE"]
    assert list_games() == sorted(spec.kwargs["game"] for spec in specs)
    assert all(resolve_game(spec.id) == spec.kwargs["game"] for spec in specs)


@pytest.mark.parametrize(
    ("name", "message"),
    [("pnog", "Did you mean 'pong'"), ("Combat", "two players"), ("", "Unknown"), (3, "a name")],
)
def test_a_bad_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        resolve_game(name)


def test_only_ale_s_ids_are_atari():
    assert all(
        map(
            is_atari_id,
            ["ALE/Pong-v5", "PongNoFrameskip-v4", "ale_py:PongNoFrameskip-v0", "ALE/X-v5"],
        )
    )
    assert not any(map(is_atari_id, ["CartPole-v1", "Blackjack-v0", "mine:Pong-v4", "My/Pong-v0"]))


def test_settings_are_checked_without_heavy_imports():
    code = "import sys; from rainbowx.envs.settings import AtariSettings; AtariSettings('Pong');"
    code += "assert not {'numpy', 'gymnasium'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
