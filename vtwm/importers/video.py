"""Frames and their times from a video file, a folder of images or one image, a frame at a time."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np
from PIL import Image

from vtwm.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (".avi", ".mp4", ".mov", ".mkv", ".webm", ".m4v")
MAX_PIXELS = 40_000_000


class Frame(NamedTuple):
    image: np.ndarray
    """(H, W, 3) uint8 RGB"""
    time: float | None
    """s on the video's clock; None for images with no given rate."""
    name: str
    """The file that it came from."""


def natural(name: str) -> list[float | str]:
    """A sort key that puts frame_2 before frame_10, and 1.25 before 1.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", name.casefold())
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def image_files(folder: Path) -> list[Path]:
    """The visible images directly in `folder`, in natural order."""
    files = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    return sorted(files, key=lambda path: (natural(path.stem), path.name))


def read_frames(
    source: Path, fps: float | None = None, span: tuple[float, float] | None = None
) -> Iterator[Frame]:
    """At least one frame. `fps` gives images their times, and overrides a video's own.

    `span` is the part of a video to read, from and to, in s on its own clock.
    """
    if fps is not None and not (math.isfinite(fps) and fps > 0):
        raise InputError(f"the frame rate must be positive, not {fps}")
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir() or source.suffix.lower() in IMAGE_SUFFIXES:
        files = image_files(source) if source.is_dir() else [source]
        frames: Iterator[Frame] = (Frame(read_image(path), None, path.name) for path in files)
    else:
        frames = _video(source, *span or (-math.inf, math.inf))
    number = -1
    for number, frame in enumerate(frames):
        yield frame._replace(time=number / fps) if fps else frame
    if number < 0:
        raise InputError(f"{source} holds no frames" + (f" from {max(span[0], 0):.2f} s on" if span else ""))


def read_image(source: Path | IO[bytes], name: str | None = None) -> np.ndarray:
    """(H, W, 3) uint8 from an encoded image. Alpha is dropped, and grey fills all three channels."""
    name = name or str(source)
    try:
        with Image.open(source, formats=("PNG", "JPEG", "BMP", "TIFF", "WEBP")) as image:
            _check_size(*image.size, name)
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{name} has more than 8 bits a pixel; save it as 8-bit RGB")
            return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as an image: {error}") from None


def _video(path: Path, start: float, end: float) -> Iterator[Frame]:
    try:
        # Only containers of frames: a playlist could make FFmpeg open other files or addresses.
        with av.open(str(path.resolve()), options={"format_whitelist": "avi,mov,matroska"}) as container:
            if not container.streams.video:
                raise InputError(f"{path} has no video stream")
            stream = container.streams.video[0]
            _check_size(stream.width, stream.height, str(path))
            if start > 0 and stream.time_base:
                container.seek(int(start / stream.time_base), stream=stream)  # to the key frame before
            count, time = 0, None
            for frame in container.decode(stream):
                count, time = count + 1, frame.time
                if (time or 0) >= end:
                    return
                if (time or 0) >= start:
                    yield Frame(frame.to_ndarray(format="rgb24"), time, path.name)
            # Recorders drop frames, so a short count proves nothing unless the clock is short too.
            if max(count, (time or 0) * (stream.average_rate or 0) + 1) < 0.95 * stream.frames - 1:
                raise InputError(f"{path} is cut short: it holds {count} of its {stream.frames} frames")
    except av.FFmpegError as error:
        raise InputError(
            f"{path} cannot be read as an AVI, MP4, MOV, MKV or WebM video: {error.strerror}"
        ) from None


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width}×{height}, over the limit of {MAX_PIXELS // 10**6} megapixels")
