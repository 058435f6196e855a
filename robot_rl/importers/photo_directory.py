"""Imports a directory of photos as success examples."""

import logging
from collections import defaultdict
from pathlib import Path

from robot_datasets import Key, Recorder, Spec
from robot_datasets.dataset import read_existing_spec
from robot_datasets.errors import ArgumentError, SourceFormatError, format_suggestion
from robot_datasets.formats.format_detection import SUPPORTED_FORMATS
from robot_rl.console import show_progress_bar
from robot_rl.importers.photo_decoding import SUPPORTED_SUFFIXES, UNSUPPORTED_SUFFIXES, read_photo
from robot_rl.robot.decoding.errors import DecodeError

log = logging.getLogger(__name__)
MAX_PHOTO_COUNT = 20_000
MAX_TOTAL_BYTES = 2 * 10**9  # after resizing
MAX_RESOLUTION = 16_384
MAX_LISTED_NAMES = 10


def import_photos(
    source_directory: Path,
    dataset_directory: Path,
    spec: Spec | None,
    camera: str | None,
    resolution: tuple[int, int] | None,
    max_count: int | None,
) -> int:
    """Import the first `max_count` photos by name, or none if any is invalid. Returns their number."""
    paths = _list_photos(source_directory)[:max_count]
    spec = spec or read_existing_spec(dataset_directory)
    if spec is None:
        raise ArgumentError(
            f"{dataset_directory} is a new dataset, so it needs a spec. Pass --robot ROBOT.yaml or --task."
        )
    key = _select_camera(spec, camera)
    if resolution and not all(1 <= size <= MAX_RESOLUTION for size in resolution):
        raise ArgumentError(f"--resolution takes two sizes from 1 to {MAX_RESOLUTION}, but is {resolution}.")
    count_limit = min(MAX_PHOTO_COUNT, MAX_TOTAL_BYTES // key.size)
    if len(paths) > count_limit:
        raise SourceFormatError(
            f"{source_directory} has {len(paths)} photos; the limit for one import is {count_limit}."
        )
    examples = []
    names_by_error = defaultdict(list)
    with show_progress_bar("import", len(paths)) as update_progress:
        for completed_count, path in enumerate(paths, 1):
            try:
                examples.append({key.name: read_photo(path, key, resolution)})
            except DecodeError as error:
                names_by_error[str(error)].append(path.name)
            update_progress(completed_count, "")
    if names_by_error:
        details = " ".join(f"{_format_names(names)}: {error}" for error, names in names_by_error.items())
        raise SourceFormatError(f"Nothing was imported from {source_directory}. {details}")
    Recorder(dataset_directory, spec).add_examples(examples, keys=[key.name])
    return len(examples)


def _list_photos(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    suffixes = SUPPORTED_SUFFIXES + UNSUPPORTED_SUFFIXES
    photo_paths = {path for path in paths if path.suffix.lower() in suffixes and not path.is_dir()}
    if not photo_paths:
        raise SourceFormatError(
            f"{directory} contains no PNG or JPEG files, and is not {SUPPORTED_FORMATS}. "
            "Subdirectories are not searched."
        )
    skipped_names = [path.name for path in paths if path not in photo_paths]
    if skipped_names:
        log.info("Skipped files that are not photos: %s.", _format_names(skipped_names))
    return sorted(photo_paths)


def _select_camera(spec: Spec, name: str | None) -> Key:
    cameras = {key.name: key for key in spec.observations if key.is_camera and key.shape[2] in (1, 3)}
    if not cameras:
        raise ArgumentError("Photos need a camera among the observations, as a task with '-pixels' has.")
    if name is None and len(cameras) > 1:
        raise ArgumentError(f"Choose the camera that the photos show with --camera: {' or '.join(cameras)}.")
    if name is not None and name not in cameras:
        raise ArgumentError(f"There is no camera {name!r}. {format_suggestion(name, cameras)}")
    return cameras[name or next(iter(cameras))]


def _format_names(names: list[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES} more"
    return text
