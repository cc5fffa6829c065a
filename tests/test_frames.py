import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rainbowx import _core, frames
from rainbowx.envs.atari.emulator import Cartridge, Emulator
from rainbowx.errors import InputError
from tests.reference.preprocessing import area_resize, pooled

sides = st.integers(1, 70) | st.sampled_from([84, 96, 160, 210, 214, 250])
sizes = st.tuples(sides, sides)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(sizes, sizes, st.integers(0, 99))
def test_pooling_gives_the_correctly_rounded_result(shape, size, seed):
    first, second = noise(2, *shape, seed=seed)
    greys = noise(256, seed=seed + 1)
    expected = pooled(first, second, greys, size)
    np.testing.assert_array_equal(frames.pool_screens(first, second, greys, size), expected)


@pytest.mark.parametrize("shape", [(210, 160), (250, 160), (96, 96), (400, 600)])
@pytest.mark.parametrize("size", [(84, 84), (64, 48), (48, 80)])
def test_resizing_is_within_one_level_of_opencv(shape, size):
    image = noise(*shape)
    theirs = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(frames.resize(image, size).astype(int) - theirs).max() <= 1


def test_halves_round_up_and_white_stays_white():
    assert frames.resize([[0, 1]], 1).tolist() == [[1]]
    assert (frames.resize(np.full((250, 160), 255, np.uint8)) == 255).all()


def test_grey_is_correctly_rounded_and_ignores_alpha():
    image = noise(3, 20, 30, 4)
    expected = (image[..., :3].astype(int) @ [299, 587, 114] + 500) // 1000
    np.testing.assert_array_equal(frames.to_grey(image), expected)
    np.testing.assert_array_equal(frames.to_grey(image[..., :3]), expected)


def test_batches_strided_arrays_lists_and_other_integers_are_taken():
    images = noise(2, 3, 40, 60)[:, :, ::2, ::-1]
    expected = area_resize(images, (7, 9))
    for given_images in (images, images.tolist(), images.astype(np.int16)):
        np.testing.assert_array_equal(frames.resize(given_images, (7, 9)), expected)
    out = np.empty_like(expected)
    assert frames.pool_screens(images, images // 2, None, (7, 9), out=out) is out
    np.testing.assert_array_equal(out, expected)
    assert frames.resize(np.empty((0, 5, 5), np.uint8), 3).shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: frames.resize(np.zeros((4, 4))), "images must be uint8"),
        (lambda: frames.resize([[256, 0]]), "from 0 to 255"),
        (lambda: frames.resize(np.full((2, 2), -1, np.int8)), "from 0 to 255"),
        (lambda: frames.resize(noise(4)), "2 or more axes"),
        (lambda: frames.resize(noise(0, 4)), "every side"),
        (lambda: frames.resize(noise(4, 4), (0, 2)), "size must be"),
        (lambda: frames.resize(noise(4, 4), 2.5), "size must be"),
        (lambda: frames.resize(noise(4, 4), 10**12), "size must be"),
        (lambda: frames.resize(noise(4, 4), 2, out=noise(2, 4)[:, ::2]), "out must be"),
        (lambda: frames.resize(noise(4, 4), 2, out=np.zeros((2, 2))), "out must be"),
        (lambda: frames.to_grey(noise(4, 4, 2)), r"\[\.\.\., 3\]"),
        (lambda: frames.pool_screens(noise(4, 4), noise(4, 5)), "second must have"),
        (lambda: frames.pool_screens(noise(4, 4), noise(4, 4), noise(128)), "palette must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_extension_checks_sizes_for_itself():
    resizer = _core.Resizer(4, 4, 2, 2)
    for images, out in [(noise(4, 3), noise(2, 2)), (noise(2, 4, 4), noise(2, 2))]:
        with pytest.raises(ValueError, match="contiguous uint8"):
            resizer.resize(images, out)
    with pytest.raises(ValueError, match="sides"):
        _core.Resizer(4, -4, 2, 2)


@pytest.mark.parametrize(("game", "size"), [("pong", (84, 84)), ("air_raid", (50, 60))])
def test_the_screen_reader_agrees_with_ale_s_grey_screens(game, size):
    with closing(Emulator(Cartridge(game, None, None))) as emulator:
        ale = emulator.ale
        reader, greys = frames.ScreenReader(ale, size), [ale.getScreenGrayscale()]
        for frame in range(120):
            ale.act(frame // 7 % 6)
            reader.capture()
            greys.append(ale.getScreenGrayscale())
            if frame % 5 < 2:
                expected = area_resize(np.maximum(*greys[-2:]), size)
                np.testing.assert_array_equal(reader.frame(), expected)
        reader.restart()
        np.testing.assert_array_equal(reader.frame(), area_resize(greys[-1], size))
        for out in (noise(3, 3), np.zeros(size), [1], noise(*size[::-1]).T):
            with pytest.raises(ValueError, match="out must be"):
                reader.frame(out)


def test_frames_and_environments_load_without_torch():
    code = "import sys, rainbowx.frames, rainbowx.envs.atari.vector, rainbowx.envs.pool;"
    code += "print(rainbowx.frames.vector_path(), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-P", "-c", code], text=True)
    assert output in ("avx2 False\n", "portable False\n")
