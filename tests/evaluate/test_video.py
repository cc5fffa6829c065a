import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rainbowx.evaluate.pictures import BAR_PIXELS, captioned, contact_sheet
from rainbowx.evaluate.video_files import opening_as_gif, recording


def moving_square(count, height=31, width=45):
    pictures = np.full((count, height, width, 3), (144, 72, 17), np.uint8)
    for index, picture in enumerate(pictures):
        picture[8:20, index : index + 12] = (92, 186, 8 * index)
    return pictures


def write(path, pictures, rate):
    with recording(path, rate) as add:
        for picture in pictures:
            add(Image.fromarray(picture))


def read_gif(path):
    with Image.open(path) as gif:
        frames = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]
        assert gif.info["loop"] == 0
    return np.array([picture for picture, _ in frames]), [duration for _, duration in frames]


@pytest.mark.parametrize(("rate", "stride"), [(15, 1), (50, 1), (60, 2), (150, 3)])
def test_a_gif_keeps_the_colours_and_the_pace(tmp_path, rate, stride):
    pictures = moving_square(30)
    write(tmp_path / "a.GIF", pictures, rate)
    shown, milliseconds = read_gif(tmp_path / "a.GIF")
    np.testing.assert_array_equal(shown, pictures[::stride])
    assert sum(milliseconds) == 30_000 / rate
    assert min(milliseconds) >= 20


def test_an_mp4_takes_odd_sizes_and_opens_as_a_gif(tmp_path):
    pictures = moving_square(30)
    write(tmp_path / "a: b.mp4", pictures, 15)
    with av.open(tmp_path / "a: b.mp4") as video:
        assert video.duration == 2 * av.time_base
        shown = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert shown.shape == (30, 32, 46, 3)
    assert np.abs(shown[:, :31, :45] - pictures.astype(int)).mean() < 6
    gif = opening_as_gif(tmp_path / "a: b.mp4", seconds=1)
    (tmp_path / "a.gif").write_bytes(gif)
    assert read_gif(tmp_path / "a.gif")[0].shape == (15, 32, 46, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_a_recording_that_fails_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), recording(tmp_path / name, 15) as add:
        add(Image.fromarray(moving_square(1)[0]))
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_caption_covers_none_of_the_picture():
    picture = moving_square(1, 210, 160)[0]
    whole = np.asarray(captioned(picture, "after 50,000,000 steps", "score 1,000,000"))
    np.testing.assert_array_equal(whole[BAR_PIXELS:], picture.repeat(2, 0).repeat(2, 1))
    assert whole[:BAR_PIXELS].max() > 200


@pytest.mark.parametrize("shape", [(20, 20), (3, 20, 20), (1, 20, 20), (5, 20, 20)])
def test_a_contact_sheet_puts_all_rows_on_the_scale_of_the_first(shape):
    first = np.stack([np.zeros(shape), np.ones(shape)])
    sheet = np.asarray(contact_sheet({"a": first, "b": first * 0.5 + 0.1}))
    top, bottom = BAR_PIXELS + 80, len(sheet) - 80
    assert sheet[[top, top, bottom, bottom], [80, 240, 80, 240], 0].tolist() == [0, 255, 26, 153]


def test_a_gif_pays_only_for_what_moves(tmp_path):
    pictures = moving_square(30, 448, 320).repeat(2, 0)
    write(tmp_path / "a.gif", pictures, 15)
    np.testing.assert_array_equal(read_gif(tmp_path / "a.gif")[0], pictures)
    assert (tmp_path / "a.gif").stat().st_size < 6_000
