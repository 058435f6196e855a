"""Decodes sensor_msgs Image and CompressedImage to RGB, and to depth in metres."""

import io
from typing import Any

import numpy as np
from PIL import Image

from robot_rl.robot.decoding.errors import DecodeError

# Pillow's raw mode, and the bytes per pixel.
RGB_ENCODINGS = {"rgb8": ("RGB", 3), "bgr8": ("BGR", 3), "rgba8": ("RGBX", 4), "bgra8": ("BGRX", 4)}
MONO_ENCODINGS = ("mono8", "8UC1")
# The offsets of the first Y, of U and of V in each group of four bytes.
YUV_ENCODINGS = {"yuv422": (1, 0, 2), "uyvy": (1, 0, 2), "yuv422_yuy2": (0, 1, 3), "yuyv": (0, 1, 3)}
# The numpy type code, and the metres per unit.
DEPTH_ENCODINGS = {"16UC1": ("u2", 0.001), "mono16": ("u2", 0.001), "32FC1": ("f4", 1.0)}
# BT.601 with luma from 16 to 235, as webcams send it. Rows are R, G and B; columns Y, U, V and a constant.
YUV_TO_RGB = (1.164, 0, 1.596, -222.9, 1.164, -0.392, -0.813, 135.6, 1.164, 2.017, 0, -276.8)


def decode_rgb(message: Any) -> Image.Image:
    """An RGB image, from any colour or monochrome encoding."""
    if not hasattr(message, "encoding"):
        return _decode_compressed(message)
    encoding = message.encoding
    if encoding in RGB_ENCODINGS:
        raw_mode, pixel_bytes = RGB_ENCODINGS[encoding]
        size = (message.width, message.height)
        return Image.frombytes("RGB", size, _read_rows(message, pixel_bytes).data, "raw", raw_mode)
    if encoding in MONO_ENCODINGS:
        return Image.fromarray(_read_rows(message, 1)).convert("RGB")
    if encoding in YUV_ENCODINGS:
        return _decode_yuv(message)
    if encoding in DEPTH_ENCODINGS:
        raise DecodeError(f"{encoding!r} is a depth encoding. Set `depth: true` for this observation.")
    supported = ", ".join([*RGB_ENCODINGS, *MONO_ENCODINGS, *YUV_ENCODINGS])
    raise DecodeError(f"The encoding {encoding!r} is not supported. Set the camera to one of {supported}.")


def decode_depth(message: Any) -> Image.Image:
    """A float32 image in metres, with 0 where the camera has no reading."""
    encoding = getattr(message, "encoding", "compressed")
    if encoding not in DEPTH_ENCODINGS:
        supported = ", ".join(DEPTH_ENCODINGS)
        raise DecodeError(f"The encoding is {encoding!r}, but `depth: true` requires one of {supported}.")
    type_code, metres_per_unit = DEPTH_ENCODINGS[encoding]
    byte_order = ">" if message.is_bigendian else "<"
    dtype = np.dtype(byte_order + type_code)
    values = _read_rows(message, dtype.itemsize).view(dtype).astype(np.float32)
    return Image.fromarray(np.nan_to_num(values, nan=0, posinf=0, neginf=0) * np.float32(metres_per_unit))


def _decode_compressed(message: Any) -> Image.Image:
    try:
        return Image.open(io.BytesIO(message.data), formats=("JPEG", "PNG")).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise DecodeError(f"The {message.format!r} data is not a complete JPEG or PNG image.") from None


def _decode_yuv(message: Any) -> Image.Image:
    rows = _read_rows(message, 2)
    if message.width % 2:
        raise DecodeError(f"{message.encoding} requires an even width, but the width is {message.width}.")
    luma_offset, *chroma_offsets = YUV_ENCODINGS[message.encoding]
    luma = rows[:, luma_offset::2]
    chroma = [rows[:, offset::4].repeat(2, axis=1) for offset in chroma_offsets]
    return Image.fromarray(np.dstack([luma, *chroma])).convert("RGB", YUV_TO_RGB)


def _read_rows(message: Any, pixel_bytes: int) -> np.ndarray:
    """The image's bytes without row padding, (height, width * pixel_bytes)."""
    row_bytes = message.width * pixel_bytes
    total_bytes = message.height * message.step
    if not 0 < row_bytes <= message.step or not 0 < total_bytes <= len(message.data):
        raise DecodeError(
            f"{len(message.data)} bytes with step {message.step} are not a "
            f"{message.width}x{message.height} {message.encoding} image."
        )
    rows = np.frombuffer(message.data, np.uint8, total_bytes).reshape(message.height, message.step)
    return np.ascontiguousarray(rows[:, :row_bytes])
