"""Creation of the datasets that benchmarks run on."""

import shutil
from collections.abc import Callable
from pathlib import Path

from robot_datasets.atomic_io import stage_directory
from robot_datasets.hdf5 import schema


def ensure_dataset(directory: Path, record_dataset: Callable[[Path], object]) -> Path:
    """Create `directory` with `record_dataset`, unless it exists. An interrupted call leaves nothing."""
    if not directory.exists():
        with stage_directory(directory) as staging_directory:
            record_dataset(staging_directory)
    return directory


def replicate_episodes(source_directory: Path, output_directory: Path, episode_count: int) -> None:
    """Create a dataset of `episode_count` episodes, by copying those of `source_directory` cyclically."""
    source_paths = sorted(source_directory.iterdir())
    output_directory.mkdir()
    for index in range(episode_count):
        output_path = schema.generate_path(output_directory, schema.EPISODE_KIND)
        shutil.copyfile(source_paths[index % len(source_paths)], output_path)
