"""Starting a run from a checkpoint, or from the model or the replay of another run."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rainbowx.agent.build import build_replay, input_scale, replay_arguments
from rainbowx.config.loading import validate
from rainbowx.config.schema import Config
from rainbowx.envs.interface import ObservationSpec, require_equal
from rainbowx.errors import InputError
from rainbowx.replay import Replay, SnapshotError
from rainbowx.store.checkpoint import REPLAY_FILE, Checkpoint, read_checkpoint, saved_checkpoints
from rainbowx.store.folder import RunFolder, comparable, require_same_run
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
    trained_with = folder.read_config() if folder.config.exists() else config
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
    saved.details["config"] = comparable(trained_with)
    return saved


def check_spaces(config: Config, spec: ObservationSpec, saved: Checkpoint | None) -> None:
    """Refuse weights that were made for other observations or actions, even if they would load."""
    if saved is not None:
        lead = f"The spaces of {config.env.name} have changed since the checkpoint was saved."
        require_equal(saved.replay.origin, _spaces(spec), lead)
        saved.replay.origin.update(_origin(config) | _spaces(spec))
    elif config.initial.model:
        model = read_model(config.initial.model)
        lead = f"initial.model: {model.path} was made for other observations or actions."
        theirs, ours = (
            its_spec.meaning() | {"network.input_scale": input_scale(its_config, its_spec)}
            for its_config, its_spec in ((model.config, model.spec), (config, spec))
        )
        require_equal(theirs, ours, lead)


def initial_replay(config: Config, spec: ObservationSpec) -> Replay:
    """The replay that `initial.replay` names, or else an empty one."""
    name, origin = config.initial.replay, _origin(config) | _spaces(spec)
    if name is None:
        replay = build_replay(config, spec)
    else:
        replay, lead = _read_replay(user_path(name).absolute()), f"initial.replay: {name} was made"
        require_equal(replay.origin, origin, f"{lead} in another environment.")
        arguments = replay_arguments(config, spec)
        theirs = {key: getattr(replay, key) for key in arguments}
        require_equal(theirs, arguments, f"{lead} with other settings.")
    replay.origin.update(origin)
    return replay


def _spaces(spec: ObservationSpec) -> dict[str, Any]:
    return spec.meaning() | {"bounds": spec.bounds and list(spec.bounds)}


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
