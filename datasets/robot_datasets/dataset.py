"""Read-only access to a dataset: a directory of episodes and success examples."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from robot_datasets.atomic_io import FileLock
from robot_datasets.episode import Ending, Episode, Observation
from robot_datasets.errors import CorruptFileError, DatasetError, OutputPathError
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.reader import FileSummary, read_episode, read_examples, read_summary
from robot_datasets.spec import Spec

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class DatasetInfo:
    """Counts of a dataset's content. The field names are the keys of `robot-rl data info --json`."""

    episodes: int
    transitions: int
    examples: int  # frames labelled as success, plus stand-alone examples
    interrupted: int  # episodes
    motionless: int  # episodes
    damaged: list[str]  # file names
    spec: Spec

    def __str__(self) -> str:
        spec = self.spec
        minutes = self.transitions / spec.rate_hz / 60
        sections = {
            "episodes": [self._format_episode_count()],
            "transitions": [f"{self.transitions} ({minutes:.1f} robot minutes)"],
            "examples": [f"{self.examples}"],
            "rate": [f"{spec.rate_hz:g} Hz"],
            "observations": [f"{key.name}  {key.dtype} {list(key.shape)}" for key in spec.observations],
            "actions": [f"{action.name}  {action.low:g} to {action.high:g}" for action in spec.actions],
            "damaged": self.damaged,
        }
        lines = []
        for title, values in sections.items():
            for index, value in enumerate(values):
                label = title if index == 0 else ""
                lines.append(f"{label:<14}{value}")
        return "\n".join(lines)

    def _format_episode_count(self) -> str:
        counts = {"interrupted": self.interrupted, "motionless": self.motionless}
        details = [f"{count} {label}" for label, count in counts.items() if count]
        if not details:
            return f"{self.episodes}"
        return f"{self.episodes} ({', '.join(details)})"


class Dataset:
    """The dataset in the directory `folder`. No method modifies a file.

    A corrupt file is skipped, named in a warning and appended to `damaged`.
    """

    def __init__(self, folder: str | Path) -> None:
        self.directory = Path(folder)
        if not self.directory.is_dir():
            raise DatasetError(f"{folder} is not a dataset directory. Record one with `robot-rl collect`.")
        self.damaged: list[Path] = []
        summaries = self._read_files(read_summary, list_data_files(self.directory))
        self.file_summaries: list[FileSummary] = [
            summary for summary in summaries if summary.step_count or summary.example_count
        ]
        if not self.file_summaries:
            raise DatasetError(
                f"{folder} holds no episodes or examples. Record some with `robot-rl collect`."
            )
        reference = self.file_summaries[0]
        self.spec = reference.spec
        for summary in self.file_summaries:
            # The reader caches specs, so equal ones are usually the same object.
            if summary.spec is not self.spec:
                self.spec.require_match(summary.spec, reference.path, summary.path)

    @property
    def has_demos(self) -> bool:
        """Whether any episode has demonstration steps and is not motionless."""
        return any(summary.demonstrated and not summary.motionless for summary in self.file_summaries)

    @property
    def example_keys(self) -> list[str]:
        """The names of the observations that every success example has."""
        missing_keys = frozenset().union(*(summary.missing_keys for summary in self.file_summaries))
        return [key.name for key in self.spec.observations if key.name not in missing_keys]

    def info(self) -> DatasetInfo:
        """Count the episodes, transitions and examples, without reading observations."""
        return DatasetInfo(
            episodes=sum(summary.step_count > 0 for summary in self.file_summaries),
            transitions=sum(summary.step_count for summary in self.file_summaries),
            examples=sum(summary.example_count for summary in self.file_summaries),
            interrupted=sum(summary.ending is Ending.INTERRUPTED for summary in self.file_summaries),
            motionless=sum(summary.motionless for summary in self.file_summaries),
            damaged=[path.name for path in self.damaged],
            spec=self.spec,
        )

    def episodes(self, *, lazily: bool = False) -> Iterator[Episode]:
        """Yield the episodes, oldest first. With `lazily`, images are read only when they are sliced."""
        paths = [summary.path for summary in self.file_summaries if summary.step_count]
        return self._read_files(partial(read_episode, lazily=lazily), paths)

    def read_standalone_examples(self) -> Iterator[Observation]:
        """Yield the success examples that belong to no episode, as arrays of (N, ...) per file."""
        paths = [summary.path for summary in self.file_summaries if not summary.step_count]
        return self._read_files(read_examples, paths)

    def read_examples(self, keys: Collection[str]) -> Observation:
        """Read the observations `keys` of all success examples, including labelled frames, as (N, ...)."""
        selected_keys = self.spec.select_observations(keys).observations
        for key in selected_keys:
            if key.name not in self.example_keys:
                raise DatasetError(f"Some success examples in {self.directory} lack {key.name!r}.")
        paths = [summary.path for summary in self.file_summaries if summary.example_count]
        batches = list(self._read_files(partial(read_examples, keys=keys), paths))
        examples = {}
        for key in selected_keys:
            empty = np.empty((0, *key.shape), key.dtype)
            examples[key.name] = np.concatenate([empty, *(batch[key.name] for batch in batches)])
        return examples

    def _read_files(self, read_file: Callable[[Path], T], paths: list[Path]) -> Iterator[T]:
        for path in paths:
            try:
                yield read_file(path)
            except CorruptFileError as error:
                log.warning("%s. The file is skipped.", error)
                self.damaged.append(path)


def list_data_files(directory: Path) -> list[Path]:
    """List the finished files, and the partial files whose writers died, oldest first."""
    names = sorted(path.name for path in directory.iterdir())
    paths = [directory / name for name in names if not name.startswith(".")]
    return [path for path in paths if path.suffix == schema.FINISHED_SUFFIX or _is_abandoned(path)]


def read_existing_spec(directory: Path) -> Spec | None:
    """Read the spec of a dataset that is about to be appended to. Returns None for a new dataset."""
    if directory.is_file():
        raise OutputPathError(f"{directory} is a file, and a dataset is a directory. Choose another path.")
    if not directory.exists():
        return None
    for path in list_data_files(directory):
        with suppress(CorruptFileError):
            return read_summary(path).spec
    return None


def _is_abandoned(path: Path) -> bool:
    if path.suffix != schema.PARTIAL_SUFFIX or path.with_suffix(schema.FINISHED_SUFFIX).exists():
        return False
    try:
        with closing(FileLock(path, shared=True)):
            return True
    except (BlockingIOError, FileNotFoundError):  # The writer is alive, or has just finished.
        return False
