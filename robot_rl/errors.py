"""Errors that a user can fix. robot_datasets.errors has their base class and the errors about data."""

from robot_datasets.errors import UserError


class ConfigError(UserError):
    """A training setting, robot.yaml, sweep file or launch argument is invalid."""


class TaskError(UserError):
    """A task is unknown, or its environment does not support the requested use."""


class PolicyError(UserError):
    """A policy file cannot be loaded, or a policy cannot be used as requested."""


class CheckpointError(UserError):
    """A run directory has no usable checkpoint."""


class DivergenceError(UserError):
    """Training produced non-finite or unbounded values."""
