"""The list of episode files that the recorder has committed, and that the sync node may upload."""

import json
from collections.abc import Sequence
from pathlib import Path

from robot_datasets.atomic_io import atomic_write

MANIFEST_NAME = ".sealed"


def read_upload_manifest(dataset_directory: Path) -> list[Path]:
    names = json.loads((dataset_directory / MANIFEST_NAME).read_text())
    return [dataset_directory / name for name in names]


def write_upload_manifest(dataset_directory: Path, paths: Sequence[Path]) -> None:
    with atomic_write(dataset_directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps([path.name for path in paths]))
