"""Reads LeRobot v3: Parquet tables, with cameras stored as videos or as images in those tables."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from robot_datasets.episode import Ending
from robot_datasets.errors import SourceFormatError
from robot_datasets.formats.base import ImportedEpisode, ImportSource, convert_step_flags_to_marks
from robot_datasets.formats.image_codec import decode_image
from robot_datasets.formats.untrusted_input import MAX_ARRAY_BYTES, require_size
from robot_datasets.lazy_array import LazyArray
from robot_datasets.spec import Spec

LIBRARY_ERRORS = (pa.ArrowException, av.FFmpegError)
INFO_PATH = "meta/info.json"
SPEC_PATH = "meta/robot_rl.json"
FILE_TEMPLATE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
EXTENSION_PREFIX = "robot_rl."  # of the columns for data that LeRobot's format lacks
SEEK_SECONDS = 2.0  # Decoding forwards is faster than seeking for a frame that is closer than this.
EPISODE_RECORD_BYTES = 1000  # an estimate, for the size limit of meta/episodes
EpisodeRecord = dict[str, Any]  # a row of meta/episodes


class _ImageColumnReader:
    """Decodes one image column of a Parquet file. Rows must be read in increasing order."""

    def __init__(self, file: parquet.ParquetFile, name: str, feature: dict[str, Any]) -> None:
        self._feature = feature
        self._next_row = 0
        batches = file.iter_batches(16, columns=[name])
        self._cells = (cell for batch in batches for cell in batch[0].to_pylist())

    def open_images(self, record: EpisodeRecord, first_row: int, timestamps: np.ndarray) -> LazyArray:
        shape = _get_image_shape(self._feature)

        def read_rows(start: int, stop: int) -> np.ndarray:
            offset = first_row - self._next_row
            cells = islice(self._cells, offset + start, offset + stop)
            self._next_row = first_row + stop
            return np.array([decode_image(cell["bytes"], shape) for cell in cells])

        return LazyArray((len(timestamps), *shape), np.dtype("uint8"), read_rows)


class _VideoReader:
    """Decodes one camera's videos. A frame is at its episode's `from_timestamp` plus its row's timestamp."""

    def __init__(self, stack: ExitStack, root: Path, name: str, feature: dict[str, Any], fps: float) -> None:
        self._root = root
        self._directory = f"videos/{name}"
        self._feature = feature
        self._tolerance_seconds = 0.5 / fps
        self._container_stack = stack.enter_context(ExitStack())
        self._path: Path | None = None
        self._last_frame_time = math.inf  # Infinity forces a seek.

    def open_images(self, record: EpisodeRecord, first_row: int, timestamps: np.ndarray) -> LazyArray:
        shape = _get_image_shape(self._feature)

        def read_rows(start: int, stop: int) -> np.ndarray:
            path = _find_file(self._root, self._directory, record, ".mp4")
            if path != self._path:
                self._open_video(path)
            start_time = record[f"{self._directory}/from_timestamp"]
            times = [start_time + timestamp for timestamp in timestamps[start:stop].tolist()]
            return np.array([self._decode_frame(time, shape) for time in times])

        return LazyArray((len(timestamps), *shape), np.dtype("uint8"), read_rows)

    def _open_video(self, path: Path) -> None:
        self._container_stack.close()
        # With format detection, FFmpeg would follow a playlist to other files and hosts.
        self._container = self._container_stack.enter_context(av.open(str(path), format="mp4"))
        if not self._container.streams.video:
            raise ValueError(f"{path} holds no video")
        self._container.streams.video[0].thread_type = "AUTO"
        self._path = path
        self._last_frame_time = math.inf

    def _decode_frame(self, time: float, shape: tuple[int, ...]) -> np.ndarray:
        height, width, channel_count = shape
        tolerance = self._tolerance_seconds
        stream = self._container.streams.video[0]
        if not tolerance < time - self._last_frame_time < SEEK_SECONDS:
            self._container.seek(round(time / (stream.time_base or 1)), stream=stream)
            self._decoded_frames = self._container.decode(stream)
        frame = next((frame for frame in self._decoded_frames if frame.time > time - tolerance), None)
        if frame is None or frame.time > time + tolerance:
            raise ValueError(f"{self._path} has no frame at {time:.2f} s")
        if (frame.height, frame.width) != (height, width):
            raise ValueError(f"{self._path} is {frame.width}x{frame.height}, not {width}x{height}")
        self._last_frame_time = frame.time
        return np.atleast_3d(frame.to_ndarray(format="gray" if channel_count == 1 else "rgb24"))


def strip_feature_prefix(feature_name: str) -> str:
    """Convert a feature name to an observation name: "observation.images.top" becomes "top"."""
    return feature_name.removeprefix("observation.").removeprefix("images.")


def read_source(root: Path) -> ImportSource:
    """Open the LeRobot dataset in the directory `root` for import."""
    info = json.loads((root / INFO_PATH).read_bytes())
    version = info["codebase_version"]
    if not str(version).startswith("v3"):
        raise SourceFormatError(f"{root} is LeRobot {version}. Convert it to v3.0 with LeRobot's script.")
    records = _read_episode_records(root, info["total_episodes"])
    action_names = _get_action_names(info["features"]["action"])
    spec_path = root / SPEC_PATH
    spec = Spec.from_json(spec_path.read_text()) if spec_path.exists() else None

    def read_episodes() -> Iterator[ImportedEpisode]:
        for path, file_records in groupby(
            records, lambda record: _find_file(root, "data", record, ".parquet")
        ):
            yield from _read_data_file(root, path, file_records, info, spec)

    return ImportSource("LeRobot", read_episodes(), len(records), info["fps"], action_names, spec=spec)


def _read_episode_records(root: Path, expected_count: int) -> list[EpisodeRecord]:
    records = []
    for path in sorted(root.glob("meta/episodes/*/*.parquet")):
        with parquet.ParquetFile(path) as file:
            require_size(path.name, (file.metadata.num_rows,), EPISODE_RECORD_BYTES, MAX_ARRAY_BYTES)
            column_names = [name for name in file.schema_arrow.names if "stats/" not in name]
            records += file.read(column_names).to_pylist()
    if len(records) != expected_count:
        raise ValueError(f"meta/episodes lists {len(records)} of its {expected_count} episodes")
    return sorted(records, key=lambda record: record["episode_index"])


def _get_action_names(feature: dict[str, Any]) -> list[str] | None:
    """Return the names, if there is a distinct one for every dimension."""
    names = feature.get("names")
    if isinstance(names, dict):  # such as {"motors": [...]}
        names = next(iter(names.values()))
    if not isinstance(names, list):
        return None
    distinct_names = {name for name in names if isinstance(name, str)}
    return names if len(distinct_names) == math.prod(feature["shape"]) else None


def _read_data_file(
    root: Path, path: Path, records: Iterable[EpisodeRecord], info: dict[str, Any], spec: Spec | None
) -> Iterator[ImportedEpisode]:
    """Yield the episodes of one Parquet file. Their images are readable until the generator finishes."""
    features = {name: feature for name, feature in info["features"].items() if feature["dtype"] != "string"}
    observation_names = [name for name in features if name.startswith("observation.")]
    with ExitStack() as stack:
        file = stack.enter_context(parquet.ParquetFile(path))
        table = _read_numeric_columns(file, path, features)
        image_readers: dict[str, _VideoReader | _ImageColumnReader] = {}
        for name in observation_names:
            if features[name]["dtype"] == "video":
                image_readers[name] = _VideoReader(stack, root, name, features[name], info["fps"])
            elif features[name]["dtype"] == "image":
                image_readers[name] = _ImageColumnReader(file, name, features[name])
        for record in records:
            rows = _find_episode_rows(table["episode_index"].ravel(), record, path)
            columns = {name: values[rows] for name, values in table.items()}
            observations: dict[str, Any] = {}
            for name in observation_names:
                if name in image_readers:
                    timestamps = columns["timestamp"].ravel()
                    observations[name] = image_readers[name].open_images(record, rows.start, timestamps)
                else:
                    observations[name] = columns[name]
            yield _make_episode(
                f"episode {record['episode_index']}", columns, _shorten_names(observations), spec
            )


def _read_numeric_columns(
    file: parquet.ParquetFile, path: Path, features: dict[str, Any]
) -> dict[str, np.ndarray]:
    shapes = {
        name: feature["shape"]
        for name, feature in features.items()
        if feature["dtype"] not in ("video", "image")
    }
    row_size = sum(math.prod(shape) for shape in shapes.values())
    require_size(path.name, (file.metadata.num_rows, row_size), 4, 2 * MAX_ARRAY_BYTES)
    return {name: _to_numpy(file.read([name])[name], shape) for name, shape in shapes.items()}


def _find_episode_rows(episode_indices: np.ndarray, record: EpisodeRecord, path: Path) -> slice:
    index = record["episode_index"]
    start = int(np.searchsorted(episode_indices, index, "left"))
    stop = int(np.searchsorted(episode_indices, index, "right"))
    if stop - start != record["length"] or (episode_indices[start:stop] != index).any():
        raise ValueError(f"{path} has {stop - start} rows of episode {index}, not {record['length']}")
    return slice(start, stop)


def _shorten_names(observations: dict[str, Any]) -> dict[str, Any]:
    """Strip the feature prefixes, except where that would make two names equal."""
    short_names = [strip_feature_prefix(name) for name in observations]
    renamed = {}
    for short_name, (name, values) in zip(short_names, observations.items(), strict=True):
        is_unique = short_names.count(short_name) == 1
        renamed[short_name if is_unique else name] = values
    return renamed


def _make_episode(
    name: str, columns: dict[str, np.ndarray], observations: dict[str, Any], spec: Spec | None
) -> ImportedEpisode:
    frame_count = len(columns["action"])
    actions = columns["action"][:-1]
    rewards = columns["next.reward"].ravel() if "next.reward" in columns else None
    if spec is None or f"{EXTENSION_PREFIX}ending" not in columns:
        flags = None
        if "next.success" in columns:
            flags = convert_step_flags_to_marks(columns["next.success"], frame_count)
        stamps = columns["timestamp"].ravel()
        return ImportedEpisode(name, observations, actions, rewards, flags, extra_arrays={"stamps": stamps})

    # robot_rl exported the dataset, so restore the original shapes and arrays.
    for key in spec.observations:
        if not key.is_camera:
            observations[key.name] = observations[key.name].reshape(frame_count, *key.shape)
    extra_arrays = {
        "stamps": columns[f"{EXTENSION_PREFIX}stamps"].ravel(),
        "marks": columns[f"{EXTENSION_PREFIX}marks"].ravel(),
        "commanded": columns[f"{EXTENSION_PREFIX}commanded"][:-1],
        "controllers": columns[f"{EXTENSION_PREFIX}controllers"].ravel()[:-1],
    }
    if not columns[f"{EXTENSION_PREFIX}has_rewards"].any():
        rewards = None
    ending = Ending(columns[f"{EXTENSION_PREFIX}ending"].max())
    return ImportedEpisode(name, observations, actions, rewards, ending=ending, extra_arrays=extra_arrays)


def _find_file(root: Path, directory: str, record: EpisodeRecord, suffix: str) -> Path:
    """Return the file under `directory` that holds the episode of `record`."""
    if ".." in Path(directory).parts:
        raise ValueError(f"{directory} is outside the dataset")
    relative_path = FILE_TEMPLATE.format(
        chunk_index=record[f"{directory}/chunk_index"], file_index=record[f"{directory}/file_index"]
    )
    path = root / directory / (relative_path + suffix)
    if not path.is_file():
        raise ValueError(f"{path} is missing")
    return path


def _to_numpy(column: pa.ChunkedArray, row_shape: list[int]) -> np.ndarray:
    values = column.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while pa.types.is_nested(values.type):
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), *row_shape)


def _get_image_shape(feature: dict[str, Any]) -> tuple[int, ...]:
    """Return (height, width, channels). Older datasets declare the channels first."""
    shape = feature["shape"]
    if shape[0] <= 4 < shape[2]:
        return (*shape[1:], shape[0])
    return tuple(shape)
