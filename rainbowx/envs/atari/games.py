"""The names of the Atari games, known without loading the emulator."""

import re
import sys
from functools import cache
from importlib.resources import files
from importlib.util import find_spec, module_from_spec
from typing import Any

from rainbowx.errors import InputError, did_you_mean

# ale-py ships these ROMs, but exits the process when it is asked to load one.
TWO_PLAYER_GAMES = frozenset({"combat", "joust", "maze_craze", "warlords"})

_SPELLING = re.compile(
    r"(?P<module>ale_py:)?(?P<namespace>ALE/)?(?P<game>.*?)"
    r"(?:(?P<skip>NoFrameskip|Deterministic)?-v(?P<version>\d+))?",
    re.IGNORECASE | re.DOTALL,
)


def list_games() -> list[str]:
    """The ids of the single-player games, such as ``ms_pacman``, in alphabetical order."""
    return sorted(_games().values())


def resolve_game(name: str) -> str:
    """The id of a game given as ``ms_pacman``, ``MsPacman``, ``ALE/MsPacman-v5`` and so on."""
    if not isinstance(name, str):
        raise InputError(f"game must be a name such as 'pong', not {name!r}.")
    key = _key(_parse(name)["game"])
    if key in _games():
        return _games()[key]
    if key in map(_key, TWO_PLAYER_GAMES):
        raise InputError(f"The game '{name}' needs two players.")
    hint = did_you_mean(key, _games().values())
    raise InputError(f"Unknown game '{name}'.{hint} `rainbowx games` lists them all.")


def is_atari_id(env_id: str) -> bool:
    """Whether our own emulator stands in for an id: ``ALE/Pong-v5``, ``PongNoFrameskip-v4``...

    A bare name such as ``Tetris-v0`` may be anybody's, and ALE's own skip frames at random.
    """
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    if env_id in registry and "ale_py" not in str(registry[env_id].entry_point):
        return False
    parts = _parse(env_id)
    return bool(
        parts["namespace"] or (parts["skip"] and parts["game"].isalnum() and game_of(env_id))
    )


def game_of(env_id: str) -> str | None:
    """The game that an id is named after, if any."""
    return _games().get(_key(_parse(env_id)["game"]))


def id_protocol(env_id: str) -> dict[str, Any]:
    """The settings that one of ALE's ids fixes. NoFrameskip leaves frame skipping to the agent."""
    parts = _parse(env_id)
    sticky = 0.0 if parts["skip"] and parts["version"] != "0" else 0.25
    protocol = {"sticky": sticky, "max_frames": 108_000, "full_action_set": False}
    if parts["skip"] == "Deterministic" and game_of(env_id) == "space_invaders":
        return protocol | {"frame_skip": 3}
    return protocol if parts["skip"] == "NoFrameskip" else protocol | {"frame_skip": 4}


def _parse(name: str) -> re.Match[str]:
    parts = _SPELLING.fullmatch(name.strip())
    assert parts is not None
    return parts


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@cache
def _games() -> dict[str, str]:
    # Importing ale_py would also import NumPy and Gymnasium, which a typo should not wait for.
    spec = find_spec("ale_py")
    assert spec is not None
    roms = files(module_from_spec(spec)) / "roms"
    ids = {rom.name.removesuffix(".bin") for rom in roms.iterdir() if rom.name.endswith(".bin")}
    return {_key(game): game for game in ids - TWO_PLAYER_GAMES}
