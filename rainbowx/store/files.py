"""Files that are either whole or absent, and that can tell when they have been damaged."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rainbowx.errors import InputError, RunError

METADATA_KEY = "rainbowx"


class DamagedFileError(InputError):
    """A file is not what was written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged: {cause}.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the disk into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    """What was at `path` stays until all of `content` is on disk."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Makes the renames in `folder` survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_arrays(
    path: Path, form: str, version: int, arrays: Mapping[str, np.ndarray], details: Any
) -> None:
    """A safetensors file whose metadata holds its format, `details` as JSON, and a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": form, "version": version, "details": details}
    header["crc32"] = _checksum(header, arrays)
    write_atomically(path, save(arrays, {METADATA_KEY: json.dumps(header)}))


def read_arrays(path: Path, form: str, version: int) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays and the details that `write_arrays` was given."""
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise DamagedFileError(path, "it has no rainbowx metadata, or is another program's")
            header = json.loads(text)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        whole = header.pop("crc32") == _checksum(header, arrays)
    except DamagedFileError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path, error) from None
    if not whole:
        raise DamagedFileError(path, "its checksum does not match")
    if header["format"] != form:
        raise InputError(f"{path} holds a {header['format']}, not a {form}.")
    if header["version"] != version:
        raise InputError(
            f"{path} has version {header['version']} of its format, and this release reads "
            f"version {version}. Upgrade rainbowx."
        )
    return arrays, header["details"]


def _checksum(header: Any, arrays: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
