"""Crops and resizes an image to an observation, identically for camera messages and imported photos."""

import numpy as np
from PIL import Image

from robot_datasets.spec import Crop
from robot_rl.robot.decoding.errors import DecodeError


def crop_and_resize(
    image: Image.Image, crop: Crop | None, size: tuple[int, int], *, is_depth: bool = False
) -> np.ndarray:
    """`size` is the output's (width, height). Returns (height, width, channels)."""
    if crop:
        right = crop.left + crop.width
        bottom = crop.top + crop.height
        if right > image.width or bottom > image.height:
            raise DecodeError(
                f"`crop` extends to ({right}, {bottom}), outside the {image.width}x{image.height} image."
            )
        image = image.crop((crop.left, crop.top, right, bottom))
    # Averaging depths across an edge or a hole would create a surface that does not exist.
    resampling = Image.Resampling.NEAREST if is_depth else Image.Resampling.BOX
    return np.atleast_3d(np.asarray(image.resize(size, resampling)))
