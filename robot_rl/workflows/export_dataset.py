"""Exports a dataset to robomimic's or LeRobot's format."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, get_args

from robot_datasets import Dataset, Episode
from robot_datasets.atomic_io import stage_directory
from robot_datasets.errors import ArgumentError, DatasetError, OutputPathError
from robot_datasets.formats import robomimic
from robot_rl.console import show_progress_bar

log = logging.getLogger(__name__)
ExportFormat = Literal["robomimic", "lerobot"]


def export_data(dataset: str | Path, out: str | Path, *, format: ExportFormat | None = None) -> Path:
    """Export the episodes of `dataset` to the new path `out`, and return that path.

    `format` defaults to robomimic if `out` ends in .hdf5 or .h5, and otherwise to a LeRobot v3 directory.
    """
    source = Dataset(dataset)
    output_path = Path(out)
    if format is None:
        format = "robomimic" if output_path.suffix.lower() in (".hdf5", ".h5") else "lerobot"
    elif format not in get_args(ExportFormat):
        raise ArgumentError(f"--format must be robomimic or lerobot, not {format!r}.")
    if output_path.exists() and (
        format == "robomimic" or output_path.is_file() or any(output_path.iterdir())
    ):
        raise OutputPathError(f"{output_path} already exists. Choose another --out.")
    episode_count = source.info().episodes
    if not episode_count:
        raise DatasetError(f"{dataset} holds only stand-alone examples, which {format} cannot store.")

    name = source.directory.resolve().name
    with show_progress_bar("export", episode_count) as update_progress:
        episodes = _read_episodes(source, update_progress)
        if format == "robomimic":
            # Unlike an atomic write, staging also removes what a killed export left.
            with stage_directory(output_path.parent) as directory:
                robomimic.write_dataset(directory / output_path.name, source.spec, episodes, name)
        else:
            from robot_datasets.formats import lerobot_export

            with stage_directory(output_path) as directory:
                lerobot_export.write_dataset(directory, source.spec, episodes, name)
    skipped_count = sum(summary.example_count for summary in source.file_summaries if not summary.step_count)
    if skipped_count:
        log.warning(
            "%d stand-alone examples were skipped, because %s cannot store them.", skipped_count, format
        )
    return output_path


def _read_episodes(dataset: Dataset, update_progress: Callable[[int, str], None]) -> Iterator[Episode]:
    for exported_count, episode in enumerate(dataset.episodes(lazily=True), 1):
        yield episode
        update_progress(exported_count, "")
