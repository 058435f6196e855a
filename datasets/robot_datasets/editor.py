"""Dataset edits and merging. `mark` and `drop` write a history record first, so `undo` can revert them."""

import filecmp
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robot_datasets.atomic_io import FileLock, atomic_write, require_free_space, stage_directory
from robot_datasets.dataset import Dataset, list_data_files, read_existing_spec
from robot_datasets.episode import Mark
from robot_datasets.errors import ArgumentError, CorruptFileError, DatasetError, OutputPathError
from robot_datasets.hdf5 import file_edits, schema
from robot_datasets.hdf5.reader import FileSummary, read_episode, read_rows, read_summary
from robot_datasets.hdf5.writer import write_episode
from robot_datasets.recorder import recover_partial_files

EpisodeSelector = int | str  # an episode index (negative from the end), or a file name
HISTORY_DIGIT_COUNT = 8  # in the name of a history record


@dataclass(frozen=True)
class _HistoryRecord:
    paths: list[Path]
    previous_marks: np.ndarray | None  # None for a drop


def mark(folder: str | Path, episode: EpisodeSelector, frames: slice, value: Mark) -> int:
    """Set the success label of an episode's `frames` to `value`. Returns the number of changed labels."""
    directory = Path(folder)
    with _lock_dataset(directory):
        (path,) = _resolve_selectors(directory, [episode])
        if not read_summary(path).step_count:
            raise ArgumentError(
                f"{path.name} holds stand-alone examples, which have no marks. Drop it instead."
            )
        previous_marks = read_rows(path, schema.MARKS)
        frame_count = len(previous_marks)
        bounds = [bound for bound in (frames.start, frames.stop) if bound is not None]
        if not len(previous_marks[frames]) or any(abs(bound) > frame_count for bound in bounds):
            raise ArgumentError(
                f"Episode {episode} has the frames 0:{frame_count}. Select a non-empty range within them."
            )
        marks = previous_marks.copy()
        marks[frames] = value
        changed_count = int(np.count_nonzero(marks != previous_marks))
        if changed_count:
            _append_history(directory, {"marked": path.name, "before": previous_marks.tolist()})
            file_edits.set_marks(path, marks)
        return changed_count


def drop(folder: str | Path, episodes: Sequence[EpisodeSelector]) -> list[str]:
    """Move files into the dataset's `.dropped` directory, which readers ignore. Returns their names."""
    directory = Path(folder)
    with _lock_dataset(directory):
        paths = _resolve_selectors(directory, episodes)
        names = [path.name for path in paths]
        _append_history(directory, {"dropped": names})
        for path in paths:
            file_edits.drop_file(path)
        return names


def undo(folder: str | Path) -> str:
    """Revert the latest `mark` or `drop`, even an interrupted one. Returns a description of that edit."""
    directory = Path(folder)
    with _lock_dataset(directory):
        history = _list_history(directory)
        if not history:
            raise DatasetError(f"{directory} has no mark or drop to undo.")
        record_path = history[-1]
        record = _read_history_record(record_path, directory)
        for path in record.paths:
            if path.exists():
                continue
            if not file_edits.get_dropped_path(path).exists():
                raise DatasetError(f"{path} is missing. Delete {record_path} to undo earlier edits.")
            file_edits.restore_file(path)
        if record.previous_marks is not None:
            file_edits.set_marks(record.paths[0], record.previous_marks)
        record_path.unlink()
    operation = "drop" if record.previous_marks is None else "marks"
    return f"the {operation} of {', '.join(path.name for path in record.paths)}"


def merge(sources: Sequence[str | Path], out: str | Path) -> int:
    """Copy the files of the datasets `sources` into `out`, all or none. Returns the number of new files."""
    datasets = [Dataset(source) for source in sources]
    output_directory = Path(out)
    if not datasets or any(output_directory.resolve() == dataset.directory.resolve() for dataset in datasets):
        raise ArgumentError("Specify one or more datasets to merge, and an --out that is none of them.")
    _require_matching_specs(datasets, output_directory)
    with stage_directory(output_directory) as staging_directory:
        for dataset in datasets:
            for summary in dataset.file_summaries:
                _stage_copy(summary, staging_directory, output_directory)
        return len(list(staging_directory.iterdir()))


def _require_matching_specs(datasets: Sequence[Dataset], output_directory: Path) -> None:
    spec = read_existing_spec(output_directory)
    spec_directory = output_directory
    if spec is None:
        spec = datasets[0].spec
        spec_directory = datasets[0].directory
    for dataset in datasets:
        spec.require_match(dataset.spec, f"the dataset {spec_directory}", f"the dataset {dataset.directory}")


def _stage_copy(summary: FileSummary, staging_directory: Path, output_directory: Path) -> None:
    """Copy a file into `staging_directory`, unless either directory has it with the same name and content.

    If the name is in use for different content, the copy gets a "+" after its stem.
    """
    require_free_space(staging_directory, summary.path.stat().st_size)
    copy_path = staging_directory / ".copy"
    if summary.path.suffix == schema.PARTIAL_SUFFIX:
        write_episode(copy_path, summary.spec, read_episode(summary.path, lazily=True))
    else:
        shutil.copyfile(summary.path, copy_path)
    name = summary.path.with_suffix(schema.FINISHED_SUFFIX).name
    while True:
        existing_paths = [
            path for path in (output_directory / name, staging_directory / name) if path.exists()
        ]
        if not existing_paths:
            copy_path.rename(staging_directory / name)
            return
        if filecmp.cmp(copy_path, existing_paths[0], shallow=False):
            copy_path.unlink()
            return
        name = f"{Path(name).stem}+{schema.FINISHED_SUFFIX}"


@contextmanager
def _lock_dataset(directory: Path) -> Iterator[None]:
    """Exclude other editors, and recover partial files so that they can be edited."""
    if not directory.is_dir():
        raise DatasetError(f"{directory} is not a dataset directory.")
    try:
        lock = FileLock(directory)
    except BlockingIOError:
        raise OutputPathError(f"Another process is editing {directory}. Try again.") from None
    with closing(lock):
        recover_partial_files(directory)
        yield


def _resolve_selectors(directory: Path, selectors: Sequence[EpisodeSelector]) -> list[Path]:
    """Return the selected files, without duplicates."""
    if not selectors:
        raise ArgumentError("Specify one or more episodes.")
    paths_by_stem = {path.stem: path for path in list_data_files(directory)}
    episode_paths = []
    if any(_is_index(selector) for selector in selectors):
        episode_paths = [summary.path for summary in Dataset(directory).file_summaries if summary.step_count]
    paths = []
    for selector in selectors:
        if _is_index(selector):
            if not -len(episode_paths) <= int(selector) < len(episode_paths):
                raise ArgumentError(
                    f"{directory} has no episode {selector}: "
                    f"it has {len(episode_paths)} episodes, indexed from 0."
                )
            paths.append(episode_paths[int(selector)])
        else:
            stem = (
                Path(str(selector))
                .name.removesuffix(schema.FINISHED_SUFFIX)
                .removesuffix(schema.PARTIAL_SUFFIX)
            )
            if stem not in paths_by_stem:
                raise ArgumentError(
                    f"{directory} has no file {selector}. Specify an episode index or a file name."
                )
            paths.append(paths_by_stem[stem])
    return list(dict.fromkeys(paths))


def _is_index(selector: EpisodeSelector) -> bool:
    return str(selector).removeprefix("-").isdecimal()


def _list_history(directory: Path) -> list[Path]:
    return sorted((directory / schema.HISTORY_DIRECTORY).glob("[0-9]" * HISTORY_DIGIT_COUNT + ".json"))


def _append_history(directory: Path, fields: dict[str, object]) -> None:
    history_directory = directory / schema.HISTORY_DIRECTORY
    history_directory.mkdir(exist_ok=True)
    sequence_number = max((int(path.stem) for path in _list_history(directory)), default=0) + 1
    with atomic_write(
        history_directory / f"{sequence_number:0{HISTORY_DIGIT_COUNT}d}.json"
    ) as temporary_path:
        temporary_path.write_text(json.dumps(fields))


def _read_history_record(path: Path, dataset_directory: Path) -> _HistoryRecord:
    try:
        fields = json.loads(path.read_bytes())
        names = fields.get("dropped") or [fields["marked"]]
        paths = [dataset_directory / Path(name).name for name in names]
        previous_marks = np.array(fields.get("before", ()), np.int8)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptFileError(f"{path} is damaged ({error}). Delete it to undo earlier edits.") from error
    return _HistoryRecord(paths, previous_marks if "marked" in fields else None)
