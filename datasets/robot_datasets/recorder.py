"""Appending to a dataset, and recovery of the files that a crash left."""

import logging
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

from robot_datasets.atomic_io import FileLock, atomic_write, require_free_space
from robot_datasets.dataset import list_data_files, read_existing_spec
from robot_datasets.episode import Frame, Observation, stack_observations
from robot_datasets.errors import ArgumentError, CorruptFileError
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.reader import read_episode, read_summary
from robot_datasets.hdf5.writer import EpisodeWriter, write_episode, write_examples
from robot_datasets.spec import Spec

log = logging.getLogger(__name__)


class Recorder:
    """Appends episodes and success examples to the dataset in the directory `folder`.

    It creates the directory if necessary, rejects a dataset with another spec, and recovers partial files.
    It only adds files, so several recorders may use one directory.
    """

    def __init__(self, folder: str | Path, spec: Spec) -> None:
        self.directory = Path(folder)
        self.spec = spec
        existing_spec = read_existing_spec(self.directory)
        if existing_spec is not None:
            existing_spec.require_match(spec, f"the dataset {folder}", "the new recording")
        self.directory.mkdir(parents=True, exist_ok=True)
        self.initial_file_count = len(list_data_files(self.directory))
        recover_partial_files(self.directory)

    def episode(self, first: Frame, *, rewards: bool = False) -> EpisodeWriter:
        """Start an episode at the frame `first`. With `rewards`, every step must have a finite reward."""
        return EpisodeWriter(self.directory, self.spec, first, rewards)

    def add_examples(self, observations: Sequence[Observation], keys: Collection[str] | None = None) -> Path:
        """Store success examples that belong to no episode. `keys` selects the observations to store."""
        if not observations:
            raise ArgumentError("There are no examples to add: `observations` is empty.")
        example_spec = self.spec if keys is None else self.spec.select_observations(keys)
        examples = stack_observations(
            [example_spec.validate_observation(observation) for observation in observations]
        )
        require_free_space(self.directory, sum(array.nbytes for array in examples.values()))
        path = schema.generate_path(self.directory, schema.EXAMPLES_KIND)
        with atomic_write(path) as temporary_path:
            write_examples(temporary_path, self.spec, examples)
        return path


def recover_partial_files(directory: Path) -> None:
    """Convert the partial files whose writers died into finished files."""
    for path in directory.glob(f"{schema.EPISODE_KIND}-*{schema.PARTIAL_SUFFIX}"):
        try:
            _recover_partial_file(path)
        except (BlockingIOError, FileNotFoundError):
            pass  # Another recorder is writing or recovering the file.
        except CorruptFileError as error:
            log.warning("%s. The file is left unchanged.", error)


def _recover_partial_file(partial_path: Path) -> None:
    """Copy the committed rows to a finished file, which plain h5py opens. Safe to interrupt and repeat."""
    finished_path = partial_path.with_suffix(schema.FINISHED_SUFFIX)
    with closing(FileLock(partial_path)):
        if not finished_path.exists():
            summary = read_summary(partial_path)
            if summary.step_count:
                with atomic_write(finished_path) as temporary_path:
                    write_episode(temporary_path, summary.spec, read_episode(partial_path, lazily=True))
                log.warning(
                    "Recovered %d steps of an interrupted episode: %s", summary.step_count, finished_path
                )
        partial_path.unlink()
