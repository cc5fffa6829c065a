"""Starting a run from a checkpoint, or from the model or the replay of another run."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rainbowx.agent.build import build_replay, replay_arguments
from rainbowx.config.loading import validate
from rainbowx.config.schema import Config
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError
from rainbowx.replay import Replay, SnapshotError
from rainbowx.store.checkpoint import REPLAY_FILE, Checkpoint, read_checkpoint, saved_checkpoints
from rainbowx.store.folder import RunFolder, require_same_run
from rainbowx.store.models import read_model
from rainbowx.system.paths import user_path


def resumable_checkpoint(folder: RunFolder, config: Config) -> Checkpoint | None:
    """The checkpoint that `config` continues in a locked folder, or None for a new run."""
    folder.check(config)
    saved = read_checkpoint(folder.checkpoints)
    if saved is None:
        if folder.has_metrics():
            raise InputError(
                f"{folder.path} holds a run, but {folder.checkpoints} has no checkpoint to "
                "continue from. To start from its weights, set initial.model and a new --out."
            )
        return None
    trained_with = config
    if "config" in saved.details:
        trained_with = validate(saved.details["config"])
    else:  # A checkpoint of version 1 has no config, but its model has.
        with suppress(InputError):
            trained_with = read_model(folder.model).config
    lead = (
        f"{folder.config} has been edited since the checkpoint was saved. Undo that, or start a "
        "new run from this one with initial.model."
    )
    require_same_run(trained_with, config, lead)
    folder.check_budget(config, saved.details["progress"]["step"])
    return saved


def check_initial_model(config: Config, spec: ObservationSpec) -> None:
    """Refuse weights that were made for other observations or actions, even if they would load."""
    if config.initial.model:
        model = read_model(config.initial.model)
        lead = f"initial.model: {model.path} was made for other observations or actions."
        _require_equal(asdict(model.spec), asdict(spec), lead)


def initial_replay(config: Config, spec: ObservationSpec) -> Replay:
    """The replay that `initial.replay` names, or else an empty one."""
    name, origin = config.initial.replay, _origin(config) | {"actions": spec.actions}
    if name is None:
        replay = build_replay(config, spec)
    else:
        replay, lead = _read_replay(user_path(name).absolute()), f"initial.replay: {name} was made"
        _require_equal(replay.origin, origin, f"{lead} in another environment.")
        arguments = replay_arguments(config, spec)
        theirs = {key: getattr(replay, key) for key in arguments}
        _require_equal(theirs, arguments, f"{lead} with other settings.")
    replay.origin.update(origin)
    return replay


def _origin(config: Config) -> dict[str, Any]:
    """The settings without which the same frames and actions would mean something else."""
    meaning = {"mode", "difficulty", "frame_skip", "full_action_set", "reward_clip"}
    return {"env": config.env.name} | config.env.model_dump(include=meaning)


def _read_replay(path: Path) -> Replay:
    if checkpoints := saved_checkpoints(RunFolder(path).checkpoints):
        path = checkpoints[0] / REPLAY_FILE
    if not path.is_file():
        raise InputError(f"initial.replay: there is no saved replay at {path}.")
    try:
        replay = Replay.load(path)
    except SnapshotError as error:
        raise InputError(str(error)) from None
    run = RunFolder(path.parent.parent.parent)
    if not replay.origin and path.parent.parent == run.checkpoints and run.config.exists():
        replay.origin.update(_origin(run.read_config()))
    return replay


def _require_equal(theirs: dict[str, Any], ours: dict[str, Any], lead: str) -> None:
    changes = [
        f"  {name}: {theirs[name]} there, {value} here"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
    if changes:
        raise InputError("\n".join([lead, *changes]))
