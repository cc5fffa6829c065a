import copy
import errno
import fcntl
import resource
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from rainbowx import Replay
from rainbowx.replay import SnapshotError
from tests.replay.stamps import add_frames, assert_equal_batches, count_on, drifting_frames, stamped

HEADER_BYTES, BLOCK_HEADER_BYTES, BLOCK_BYTES = 12, 8, 1 << 18


@pytest.fixture
def path(tmp_path):
    count_on(stamped(8), 0, 11).save(path := tmp_path / "ring é.replay")
    return path


def reloaded(replay, path):
    replay.save(path)
    return Replay.load(str(path))


def assert_refused(path, contents, message=""):
    path.unlink()  # Some file systems sync a file that is overwritten.
    path.write_bytes(contents)
    with pytest.raises(SnapshotError, match=f"{path.name}.*{message}"):
        Replay.load(path)


@pytest.mark.parametrize("steps", [0, 2, 45])
@pytest.mark.parametrize("way", ["file", "copy", "deepcopy"])
def test_a_duplicate_continues_bit_for_bit(tmp_path, way, steps):
    original = count_on(stamped(16, seed=None, members=2, member_probability=0.7), 0, steps)
    original.update_priorities(original.keys, np.arange(len(original)), member=1)
    path = tmp_path / "replay"
    twin = reloaded(original, path) if way == "file" else getattr(copy, way)(original)
    assert repr(twin).split()[:-2] == repr(original).split()[:-2]
    outcomes = []
    for replay in (original, twin):
        count_on(replay, steps, steps + 12).save(path)
        outcomes.append((path.read_bytes(), replay.sample(20, member=1, details=True)))
    assert outcomes[0][0] == outcomes[1][0]
    assert_equal_batches(outcomes[0][1], outcomes[1][1])


def test_compression_continues_alike_too(tmp_path):
    frames = np.concatenate([drifting_frames(30, changes) for changes in (5, 40, 300, 5000)])
    original, path = add_frames(Replay(100), frames, 170), tmp_path / "replay"
    contents = []
    for replay in (original, reloaded(original, path), original.copy()):
        add_frames(replay, frames[54:], 50).save(path)
        contents.append(path.read_bytes())
    assert len(set(contents)) == 1


def test_every_cut_flip_and_addition_is_refused(path):
    contents = path.read_bytes()
    for position in range(len(contents)):
        flipped = bytearray(contents)
        flipped[position] ^= 1 << position % 8
        assert_refused(path, flipped)
        assert_refused(path, contents[:position])
    assert_refused(path, contents + b"\0", "past its end")
    assert_refused(path, contents[:8] + b"\2" + contents[9:], "version 2")
    assert issubclass(SnapshotError, ValueError)


def test_blocks_cannot_be_lost_or_swapped(path):
    add_frames(Replay(200), drifting_frames(204, 5000), 200).save(path)
    contents, stride = path.read_bytes(), BLOCK_HEADER_BYTES + BLOCK_BYTES
    header, starts = contents[:HEADER_BYTES], range(HEADER_BYTES, len(contents), stride)
    first, second, third, *rest = (contents[start : start + stride] for start in starts)
    assert_refused(path, b"".join([header, first, third, second, *rest]), "checksum")
    assert_refused(path, b"".join([header, first, third, *rest]), "checksum")
    assert_refused(path, b"".join([header, first, second]), "ends early")


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"<i8", b"|O8"), (b"<i8", b"<i4"), (b"<i8", b"(,)"), (b'{"', b"\xff["), (b"[]", b"-1")],
)
def test_a_false_label_with_a_right_checksum_is_refused(path, old, new):
    contents = path.read_bytes()
    payload = contents[HEADER_BYTES + BLOCK_HEADER_BYTES :].replace(old, new, 1)
    block = struct.pack("<II", len(payload), zlib.crc32(payload)) + payload
    assert_refused(path, contents[:HEADER_BYTES] + block, "does not describe its frames")


def test_the_system_s_refusals_name_the_file(tmp_path):
    missing = tmp_path / "nowhere" / "replay"
    for call in (Replay.load, stamped().save):
        with pytest.raises(FileNotFoundError) as caught:
            call(missing)
        assert caught.value.filename == str(missing)
    (folder := tmp_path / "folder").mkdir()
    for call in (Replay.load, stamped().save):
        with pytest.raises(IsADirectoryError, match="folder"):
            call(folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_save_that_runs_out_of_room_keeps_the_old_file(path):
    large, limits = count_on(stamped(500), 0, 500), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as caught:
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert len(Replay.load(path)) == 8
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_is_killed_keeps_the_old_file(path):
    code = """import rainbowx, resource, signal, sys
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
replay = rainbowx.Replay(1000, envs=100)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
replay.save(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGXFSZ
    assert len(Replay.load(path)) == 8
    assert len(reloaded(stamped(), path)) == 0
    assert list(path.parent.iterdir()) == [path]


def test_two_saves_cannot_write_one_file_at_once(path):
    with path.with_name(path.name + ".partial").open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="busy"):
            stamped().save(path)
    assert len(Replay.load(path)) == 8
