"""PNG and JPEG coding and resizing of uint8 images of shape (height, width, channels)."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from robot_datasets.errors import SourceFormatError
from robot_datasets.lazy_array import LazyArray, RowSliceable, iterate_rows, slice_rows

PIL_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by channel count


def decode_image(content: bytes, shape: Sequence[int]) -> np.ndarray:
    """Decode a PNG or JPEG. Raises ValueError unless it has the height and width of `shape`."""
    height, width, channel_count = shape
    try:
        image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG"))
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
    if image.mode.startswith(("I", "F")):
        raise SourceFormatError(
            "A camera has more than 8 bits per channel, as depth images do. "
            "Select the other observations with --keys."
        )
    if image.size != (width, height):
        raise ValueError(f"an image is {image.width}x{image.height}, not {width}x{height}")
    return np.atleast_3d(np.asarray(image.convert(PIL_MODES[channel_count])))


def encode_png(image: np.ndarray) -> bytes:
    """Encode an image losslessly, as PNG."""
    buffer = io.BytesIO()
    _to_pil_image(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def resize_images(images: RowSliceable, size: tuple[int, int]) -> LazyArray:
    """Return a lazy view of `images`, (N, height, width, channels), resized to `size`: (width, height)."""

    def read_rows(start: int, stop: int) -> np.ndarray:
        resized_images = []
        for image in iterate_rows(slice_rows(images, start, stop)):
            resized_image = _to_pil_image(image).resize(size, Image.Resampling.BOX)
            resized_images.append(np.atleast_3d(np.asarray(resized_image)))
        return np.array(resized_images)

    width, height = size
    return LazyArray((images.shape[0], height, width, images.shape[3]), images.dtype, read_rows)


def _to_pil_image(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
