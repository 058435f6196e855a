"""Streaming encoder for MP4 and GIF files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from robot_datasets.atomic_io import atomic_write
from robot_datasets.errors import ArgumentError

# The codec and pixel format for each file extension.
ENCODINGS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}


@contextmanager
def open_video_writer(path: Path, rate_hz: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends one uint8 RGB image, of shape (height, width, 3)."""
    suffix = path.suffix.lower()
    if suffix not in ENCODINGS:
        raise ArgumentError(f"The video {path} must end in {' or '.join(ENCODINGS)}.")
    import av  # not part of the base install

    codec, pixel_format = ENCODINGS[suffix]
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_write(path) as temporary_path,
        av.open(str(temporary_path), "w", format=suffix[1:]) as container,
    ):
        stream = container.add_stream(codec, rate=Fraction(rate_hz).limit_denominator(1000))
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = pixel_format

        def write_image(image: np.ndarray) -> None:
            if not stream.codec_context.is_open:
                # H.264 requires even dimensions.
                height, width = image.shape[:2]
                stream.height = height - height % 2
                stream.width = width - width % 2
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            container.mux(stream.encode(frame))

        yield write_image
        container.mux(stream.encode())  # flushes the encoder
