"""The error that the decoders raise."""

from robot_datasets import UserError


class DecodeError(UserError):
    """A message or image cannot be converted to an observation. The caller adds its topic or file name."""
