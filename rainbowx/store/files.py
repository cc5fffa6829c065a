"""Atomic writes, and files of arrays with a format, a version and a checksum."""

import errno
import json
import logging
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rainbowx.errors import InputError, RunError
from rainbowx.store.migrations import Arrays, Details, current_version, migrate

METADATA_KEY = "rainbowx"
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class DamagedFileError(InputError):
    """A file's contents are not those that were written."""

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
    """The old file at `path` stays until all of `content` is on disk."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` unless the block raises."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


def set_aside(path: Path) -> None:
    """Keep a copy of a damaged file that is about to be rebuilt, and say so."""
    copies = len(list(path.parent.glob(f"damaged-*-{path.name}")))
    copy = path.with_name(f"damaged-{copies}-{path.name}")
    write_atomically(copy, path.read_bytes())
    message = "%s is damaged, and is being rebuilt. The old file is kept as %s."
    logging.getLogger("rainbowx").warning(message, path, copy.name)


def sync_folder(folder: Path) -> None:
    """Makes the renames in `folder` survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def write_arrays(
    path: Path, file_format: str, arrays: Mapping[str, np.ndarray], details: Details
) -> None:
    """Write a safetensors file whose metadata holds its format, `details` and a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": file_format, "version": current_version(file_format), "details": details}
    header["crc32"] = _checksum(header, arrays)
    write_atomically(path, save(arrays, {METADATA_KEY: json.dumps(header)}))


def read_arrays(path: Path, file_format: str) -> tuple[Arrays, Details]:
    """The arrays and the details that `write_arrays` was given, in the current version."""
    try:
        with safe_open(path, "numpy") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise ValueError("it has no rainbowx metadata, or is another program's")
            header = json.loads(file.metadata()[METADATA_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("crc32") != _checksum(header, arrays):
            raise ValueError("its checksum does not match")
        if header["format"] != file_format:
            raise InputError(f"{path} holds a {header['format']}, not a {file_format}.")
        migrate(path, file_format, header["version"], arrays, header["details"])
    except InputError:
        raise
    except (OSError, SafetensorError, *_MALFORMED) as error:
        raise DamagedFileError(path, error) from None
    return arrays, header["details"]


def _checksum(header: object, arrays: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
