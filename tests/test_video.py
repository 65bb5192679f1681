import numpy as np
import pytest
from PIL import Image

from own_recordings import frame_numbers, grey, write_video
from vtwm.errors import InputError
from vtwm.importers.video import read_frames, read_image


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg")])
def test_frames_come_in_order_with_their_times(tmp_path, name, codec):
    write_video(tmp_path / name, 20, 25, codec)
    frames = list(read_frames(tmp_path / name))
    assert frame_numbers([frame.image for frame in frames]) == list(range(20))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(20) / 25)
    assert [frame.time for frame in read_frames(tmp_path / name, fps=2)][:3] == [0, 0.5, 1]


@pytest.mark.parametrize(("first", "last"), [(0, 3), (7, 8), (10, 23), (25, 30)])
def test_a_span_starts_at_its_own_frame_and_not_at_a_key_frame(tmp_path, first, last):
    write_video(tmp_path / "a.mp4", 30, 10)
    frames = read_frames(tmp_path / "a.mp4", span=(first / 10 - 0.05, last / 10 - 0.05))
    assert frame_numbers([frame.image for frame in frames]) == list(range(first, last))


def test_a_folder_of_images_is_read_in_natural_order_as_rgb(tmp_path):
    for number, mode in {10: "RGBA", 2: "L", 1: "RGB"}.items():
        Image.fromarray(grey(number)).convert(mode).save(tmp_path / f"frame_{number}.png")
    (tmp_path / "._frame_1.png").write_bytes(b"a Mac's notes")
    frames = list(read_frames(tmp_path))
    np.testing.assert_array_equal([frame.image for frame in frames], [grey(1), grey(2), grey(10)])
    assert frames[0].time is None


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg")])
def test_a_video_cut_short_is_refused(tmp_path, name, codec):
    write_video(tmp_path / name, 100, 25, codec)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(InputError, match=rf"{name} (is cut short|cannot be read)"):
        list(read_frames(tmp_path / name))


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "real.mp4", 3, 25)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(InputError, match="cannot be read"):
        list(read_frames(tmp_path / "list.mp4"))


def test_missing_empty_and_deep_inputs_are_explained(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        list(read_frames(tmp_path / "a.mp4"))
    with pytest.raises(InputError, match="holds no frames"):
        list(read_frames(tmp_path))
    Image.fromarray(np.full((4, 4), 900, np.uint16)).save(tmp_path / "depth.png")
    with pytest.raises(InputError, match="more than 8 bits"):
        read_image(tmp_path / "depth.png")
