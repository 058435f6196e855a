"""Errors that a user can fix."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The message names the cause and the fix. Commands print it without a traceback."""


class DatasetError(UserError):
    """A dataset is missing, or lacks the episodes, examples or observations that an operation requires."""


class CorruptFileError(DatasetError):
    """A dataset file cannot be read, or violates the format. `reason` is the cause, without the path."""

    def __init__(self, message: str, reason: str | None = None) -> None:
        # `reason` is optional because pickle and torch's DataLoader rebuild an exception from its message.
        super().__init__(message)
        self.reason = reason or message


class NonFiniteFileError(CorruptFileError):
    """A dataset file holds NaN or infinity."""


class SourceFormatError(UserError):
    """A file to import is malformed, or uses a feature that the importer does not support."""


class SpecError(UserError):
    """A spec is invalid, or an observation or action does not conform to its spec."""


class SpecMismatchError(UserError):
    """Two specs that must be equal differ."""


class FormatVersionError(UserError):
    """A stored file has a newer format version than this release reads."""


class OutputPathError(UserError):
    """An output path is in use, locked, or lacks free space."""


class ArgumentError(UserError):
    """An argument of a command or function has an invalid value."""


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Format a sentence that names the choice closest to `name`, or lists all choices if none is close."""
    choices_by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), choices_by_lower_case, n=1, cutoff=0.7)
    if matches:
        return f"Did you mean {choices_by_lower_case[matches[0]]!r}?"
    return f"Choose from: {', '.join(choices_by_lower_case.values())}."


def require_version(version: int, max_version: int, source: object) -> None:
    """Raise FormatVersionError if `version` exceeds `max_version`. `source` names the file."""
    if version > max_version:
        raise FormatVersionError(
            f"{source} has format version {version}, and this release reads up to {max_version}. "
            "Upgrade robot_rl."
        )
