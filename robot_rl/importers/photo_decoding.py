"""Converts photos and screenshots to the observations that a camera's messages would have produced."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from robot_datasets import Key
from robot_datasets.spec import Crop
from robot_rl.robot.decoding.errors import DecodeError
from robot_rl.robot.decoding.image_resizing import crop_and_resize

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")
SUPPORTED_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff")
# Images that cannot be decoded. They are reported, and not skipped as unrelated files.
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".dng", ".gif")
MAX_PIXELS = 120_000_000
DRAFT_SIZE = 1500  # pixels. A JPEG of twice this size or more is decoded at a lower scale, which is faster
ASPECT_RATIO_TOLERANCE = 0.02


def read_photo(path: Path, key: Key, resolution: tuple[int, int] | None) -> np.ndarray:
    """`resolution` is the camera's (width, height), in which the key's crop is defined."""
    image = _load_upright_rgb(path)
    height, width, channel_count = key.shape
    if channel_count == 1:
        image = image.convert("L")
    if image.size == (width, height) and image.size != resolution:
        return np.atleast_3d(np.asarray(image))  # already cropped and resized
    if not isinstance(key.crop, Crop):
        return crop_and_resize(image, None, (width, height))
    if resolution is None:
        raise DecodeError(
            f"The crop of {key.name!r} is in the camera's pixels. Pass the camera's size as "
            "--resolution WIDTH HEIGHT."
        )
    camera_width, camera_height = resolution
    if abs(image.width * camera_height / (image.height * camera_width) - 1) > ASPECT_RATIO_TOLERANCE:
        raise DecodeError(
            f"The aspect ratio differs from --resolution {camera_width}x{camera_height}, so the crop would "
            "select another region."
        )
    return crop_and_resize(image.resize(resolution, Image.Resampling.BOX), key.crop, (width, height))


def _load_upright_rgb(path: Path) -> Image.Image:
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise DecodeError(f"{path.suffix} files are not supported. Export the image as JPEG or PNG.")
    try:
        # Pillow warns about unusual metadata, and about sizes that are checked here.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.draft(None, (DRAFT_SIZE, DRAFT_SIZE))
                return _to_srgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise DecodeError(f"The image exceeds the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError):
        raise DecodeError("The file is damaged, or is not an image.") from None


def _to_srgb(image: Image.Image) -> Image.Image:
    """Transparent pixels are composited over black."""
    if image.mode.startswith("I"):  # 16-bit greyscale, which Pillow would clip
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
    opaque = image if image.mode == "CMYK" else image.convert("RGBA").convert("RGB")
    if icc_profile := image.info.get("icc_profile"):  # phones and Macs save in Display P3
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        if source_profile.profile.xcolor_space.strip() == opaque.mode:
            srgb_profile = ImageCms.createProfile("sRGB")
            opaque = (
                ImageCms.profileToProfile(opaque, source_profile, srgb_profile, outputMode="RGB") or opaque
            )
    if not image.has_transparency_data:
        return opaque.convert("RGB")
    alpha = image.convert("RGBA").getchannel("A")
    return Image.composite(opaque, Image.new("RGB", image.size), alpha)
