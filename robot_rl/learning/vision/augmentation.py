"""Image augmentation of uint8 tensors (batch, history, height, width, channels).

All images of one history receive the same transformation.
"""

import torch
from torch import Tensor

from robot_rl.learning.backend.rng import PerSeedRng

# Standard deviations, relative to that of the overall brightness.
TINT_SCALE = 0.3
GRADIENT_SCALE = 0.5


def apply_random_shift(images: Tensor, max_fraction: float, rng: PerSeedRng) -> Tensor:
    """Translate by whole pixels, up to `max_fraction` of each side, with replicate padding as in DrQ."""
    batch_size, history, height, width, channels = images.shape
    max_shift_y = round(max_fraction * height)
    max_shift_x = round(max_fraction * width)
    if not (max_shift_y or max_shift_x):
        return images
    random_y, random_x = rng.integers(2 * batch_size).view(2, batch_size, 1, 1)
    shift_y = random_y % (2 * max_shift_y + 1) - max_shift_y
    start_x = random_x % (2 * max_shift_x + 1)

    rows = images.view(-1, width, channels)
    left_padding = rows[:, :1].expand(-1, max_shift_x, -1)
    right_padding = rows[:, -1:].expand(-1, max_shift_x, -1)
    padded_rows = torch.cat([left_padding, rows, right_padding], 1)

    # Each output row is a contiguous byte range of `padded_rows`, so it takes a single copy.
    source_y = (torch.arange(height, device=images.device) + shift_y).clamp(0, height - 1)
    image_indices = torch.arange(batch_size * history, device=images.device).view(batch_size, history, 1)
    row_indices = source_y + height * image_indices
    byte_offsets = (row_indices * padded_rows.shape[1] + start_x) * channels
    windows = padded_rows.view(-1).unfold(0, width * channels, 1)
    return windows.index_select(0, byte_offsets.flatten()).view(images.shape)


def sample_lighting_gain(images: Tensor, log_std: float, rng: PerSeedRng) -> Tensor:
    """A random gain of brightness, tint and horizontal gradient, (batch * history, 1, width * channels).

    `log_std` is the standard deviation of the log brightness.
    """
    batch_size, history, _, width, channels = images.shape
    coefficients = log_std * rng.normal(batch_size, 1, 2 + channels)[0]
    brightness, gradient, tint = coefficients.split([1, 1, channels], 2)
    ramp = torch.linspace(-GRADIENT_SCALE, GRADIENT_SCALE, width, device=images.device)[:, None]
    log_gain = brightness + gradient * ramp + TINT_SCALE * tint
    gain = log_gain.exp().view(batch_size, 1, 1, -1)
    return gain.expand(-1, history, -1, -1).flatten(0, 1)
