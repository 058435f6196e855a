"""The types that every importer produces, and the translation of read errors."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from robot_datasets.episode import Ending, Mark
from robot_datasets.errors import SourceFormatError, UserError
from robot_datasets.lazy_array import RowSliceable
from robot_datasets.spec import Spec

EXTRA_ARRAY_NAMES = ("stamps", "marks", "commanded", "controllers")  # Episode fields that other formats lack
READ_ERRORS = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, SyntaxError)
# These are caused by permissions or by the output disk, not by the content of the source.
FILE_SYSTEM_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)


@dataclass(frozen=True)
class ImportedEpisode:
    """An episode of T steps that has no spec yet. Its images are read once, in order."""

    name: str  # for error messages
    observations: Mapping[str, RowSliceable]  # arrays of (T + 1, ...)
    actions: np.ndarray  # (T, actions)
    rewards: np.ndarray | None = None  # (T,), or (T + 1,) if the source omits the frame after its last step
    success_flags: np.ndarray | None = None  # the source's success flags, (T + 1,) of Mark
    ending: Ending = Ending.TRUNCATED
    extra_arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # any of EXTRA_ARRAY_NAMES


@dataclass(frozen=True)
class ImportSource:
    """An open dataset in another format: its episodes, and the metadata that it declares."""

    format: str
    episodes: Iterator[ImportedEpisode]
    episode_count: int  # an estimate of the number of episodes, for the progress bar
    rate_hz: float | None = None
    action_names: Sequence[str] | None = None
    action_bounds: tuple[np.ndarray | float, np.ndarray | float] | None = None  # low and high of the actions
    spec: Spec | None = None  # If set, it replaces the three fields above.
    meanings: Mapping[str, str] = field(default_factory=dict)  # `Key.meaning`, by observation name


def convert_step_flags_to_marks(step_flags: np.ndarray, frame_count: int) -> np.ndarray:
    """Convert per-step success flags to per-frame labels, (frame_count,).

    The flag of step t labels frame t + 1. If the source omits that frame, the flag applies to the last frame.
    """
    marks = np.concatenate([[Mark.UNKNOWN], step_flags.ravel() > 0]).astype(np.int8)
    marks[frame_count - 1] = marks[frame_count - 1 :].max()
    return marks[:frame_count]


@contextmanager
def translate_read_errors(
    path: Path, *library_errors: type[Exception], outcome: str = "Nothing was imported"
) -> Iterator[None]:
    """Convert READ_ERRORS and `library_errors` into a SourceFormatError that names `path`."""
    try:
        yield
    except UserError:
        raise
    except READ_ERRORS + library_errors as error:
        if getattr(error, "errno", None) in FILE_SYSTEM_ERRNOS:
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise SourceFormatError(f"{outcome} from {path}, which is damaged or incomplete: {cause}.") from error
