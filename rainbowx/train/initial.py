"""Starting a new run from the replay of an earlier one."""

from rainbowx.agent.build import build_replay, replay_arguments
from rainbowx.config.schema import Config
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError
from rainbowx.replay import Replay, SnapshotError
from rainbowx.store.checkpoint import REPLAY_FILE, saved_checkpoints
from rainbowx.store.folder import RunFolder
from rainbowx.system.paths import user_path


def initial_replay(config: Config, spec: ObservationSpec) -> Replay:
    """The replay that `initial.replay` names, or else an empty one."""
    if config.initial.replay is None:
        return build_replay(config, spec)
    path = user_path(config.initial.replay)
    if checkpoints := saved_checkpoints(RunFolder(path).checkpoints):
        path = checkpoints[0] / REPLAY_FILE
    if not path.is_file():
        raise InputError(f"initial.replay: there is no saved replay at {path}.")
    try:
        replay = Replay.load(path)
    except SnapshotError as error:
        raise InputError(str(error)) from None
    changes = [
        f"  {name}: {getattr(replay, name)} there, {value} here"
        for name, value in replay_arguments(config, spec).items()
        if getattr(replay, name) != value
    ]
    if changes:
        raise InputError("\n".join([f"{path} was made with other settings.", *changes]))
    return replay
