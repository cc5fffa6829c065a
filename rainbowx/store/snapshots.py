"""Finding the model files that a path stands for. It does not import torch."""

from pathlib import Path

from rainbowx.errors import InputError
from rainbowx.store.folder import RunFolder
from rainbowx.system.paths import user_path


def find_model(name: str | Path) -> Path:
    """A model file, or the latest model of a run folder."""
    folder = RunFolder(name)
    path = folder.model if folder.path.is_dir() else folder.path
    if not path.is_file():
        raise InputError(f"There is no model at {path}.")
    return path


def is_snapshot_folder(name: str | Path) -> bool:
    return bool(_numbered(user_path(name)))


def find_snapshots(name: str | Path, most: int) -> list[Path]:
    """Evenly spaced snapshots of a run, or of its `snapshots` folder, that end with the last."""
    folder = RunFolder(name)
    paths = _numbered(folder.path) or _numbered(folder.snapshots)
    if not paths:
        raise InputError(
            f"There are no snapshots in {folder.path}. A run keeps them if "
            "checkpoint.snapshot_period is set."
        )
    count, last = min(most, len(paths)), len(paths) - 1
    return [paths[last - round(i * last / max(count - 1, 1))] for i in reversed(range(count))]


def _numbered(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))
