"""Writes LeRobot v3. An episode of T steps has T + 1 rows, the last of which repeats the previous action.

Cameras are stored as PNG images in the tables, because video compression would change their values.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from robot_datasets.atomic_io import require_free_space
from robot_datasets.episode import Episode, Mark
from robot_datasets.errors import DatasetError
from robot_datasets.formats.image_codec import PIL_MODES, encode_png
from robot_datasets.formats.lerobot_import import EXTENSION_PREFIX, FILE_TEMPLATE, INFO_PATH, SPEC_PATH
from robot_datasets.lazy_array import BLOCK_BYTES
from robot_datasets.spec import Spec

FILE_MEGABYTES = 100  # The next episode starts a new file once this size is exceeded.
FILES_PER_CHUNK = 1000
STATE_FEATURE = "observation.state"  # the input of LeRobot's policies
IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
Columns = dict[str, np.ndarray]


class _DataFileWriter:
    """Writes tables to a sequence of Parquet files. An episode never spans two files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._file_count = 0
        self._location: dict[str, int] = {}
        self._writer: parquet.ParquetWriter | None = None

    @property
    def _path(self) -> Path:
        return self._root / f"data/{FILE_TEMPLATE.format(**self._location)}.parquet"

    def start_episode(self) -> dict[str, int]:
        """Start a new file if the current one is full. Returns the `chunk_index` and `file_index`."""
        if not self._file_count or self._path.stat().st_size > FILE_MEGABYTES * 2**20:
            self.close()
            chunk_index, file_index = divmod(self._file_count, FILES_PER_CHUNK)
            self._location = {"chunk_index": chunk_index, "file_index": file_index}
            self._file_count += 1
            self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._location

    def write_columns(self, columns: Columns) -> None:
        table = pa.table({name: _to_arrow(values) for name, values in columns.items()})
        require_free_space(self._root, table.nbytes)
        if self._writer is None:
            self._writer = parquet.ParquetWriter(self._path, table.schema)
        self._writer.write_table(table)

    def close(self) -> None:
        writer = self._writer
        self._writer = None
        if writer is not None:
            writer.close()


class _FeatureStatistics:
    """Running statistics by which LeRobot normalises a feature. For images: per channel, scaled to [0, 1]."""

    def __init__(self) -> None:
        self._row_count = 0
        self._min = np.array(np.inf)
        self._max = np.array(-np.inf)
        self._sum = np.array(0.0)
        self._square_sum = np.array(0.0)

    def add_rows(self, values: np.ndarray) -> None:
        row_count = len(values)
        if _is_image_column(values):
            samples = values[:, ::4, ::4].reshape(-1, values.shape[3], 1, 1) / 255
        else:
            samples = values.reshape(row_count, -1).astype(np.float64)
        self._row_count += row_count
        self._min = np.minimum(self._min, samples.min(axis=0))
        self._max = np.maximum(self._max, samples.max(axis=0))
        self._sum = self._sum + row_count * samples.mean(axis=0)
        self._square_sum = self._square_sum + row_count * np.square(samples).mean(axis=0)

    def to_dict(self) -> dict[str, list]:
        mean = self._sum / self._row_count
        std = np.sqrt(np.maximum(self._square_sum / self._row_count - mean**2, 0))
        return {
            "min": self._min.tolist(),
            "max": self._max.tolist(),
            "mean": mean.tolist(),
            "std": std.tolist(),
            "count": [self._row_count],
        }


def write_dataset(root: Path, spec: Spec, episodes: Iterable[Episode], task: str) -> None:
    """Write a LeRobot dataset into the directory `root`. `task` is the description of every episode."""
    for key in spec.observations:
        if key.is_camera and key.shape[2] not in PIL_MODES:
            raise DatasetError(
                f"LeRobot cannot store the camera {key.name!r}: it has {key.shape[2]} channels, "
                "and is not grey, RGB or RGBA."
            )
    episode_records = []
    features: dict[str, Any] = {}
    statistics: dict[str, _FeatureStatistics] = defaultdict(_FeatureStatistics)
    row_count = 0
    with closing(_DataFileWriter(root)) as writer:
        for episode_index, episode in enumerate(episodes):
            location = writer.start_episode()
            for columns in _iterate_column_blocks(episode, episode_index, row_count, spec):
                writer.write_columns(columns)
                for name, values in columns.items():
                    statistics[name].add_rows(values)
                    features.setdefault(name, _describe_feature(name, values, spec))
            frame_count = len(episode) + 1
            episode_records.append(
                {
                    "episode_index": episode_index,
                    "tasks": [task],
                    "length": frame_count,
                    "data/chunk_index": location["chunk_index"],
                    "data/file_index": location["file_index"],
                    "dataset_from_index": row_count,
                    "dataset_to_index": row_count + frame_count,
                    "meta/episodes/chunk_index": 0,
                    "meta/episodes/file_index": 0,
                }
            )
            row_count += frame_count

    episodes_path = root / f"meta/episodes/{FILE_TEMPLATE.format(chunk_index=0, file_index=0)}.parquet"
    episodes_path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.Table.from_pylist(episode_records), episodes_path)
    parquet.write_table(_make_task_table(task), root / "meta/tasks.parquet")
    summaries = {name: feature_statistics.to_dict() for name, feature_statistics in statistics.items()}
    (root / "meta/stats.json").write_text(json.dumps(summaries))
    (root / SPEC_PATH).write_text(spec.to_json())
    _write_info(root, spec, features, len(episode_records), row_count)


def _write_info(root: Path, spec: Spec, features: dict[str, Any], episode_count: int, row_count: int) -> None:
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": episode_count,
        "total_frames": row_count,
        "total_tasks": 1,
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": FILE_MEGABYTES,
        "video_files_size_in_mb": FILE_MEGABYTES,
        "fps": int(spec.rate_hz) if spec.rate_hz.is_integer() else spec.rate_hz,
        "splits": {"train": f"0:{episode_count}"},
        "data_path": f"data/{FILE_TEMPLATE}.parquet",
        "video_path": None,
        "features": features,
    }
    (root / INFO_PATH).write_text(json.dumps(info, indent=2))


def _iterate_column_blocks(
    episode: Episode, episode_index: int, first_row: int, spec: Spec
) -> Iterator[Columns]:
    """Yield an episode's rows in blocks of about BLOCK_BYTES, so that its images need not fit in memory."""
    step_columns = _make_step_columns(episode, episode_index, first_row, spec.rate_hz)
    rows_per_block = max(1, BLOCK_BYTES // spec.frame_bytes)
    for start in range(0, len(episode) + 1, rows_per_block):
        rows = slice(start, start + rows_per_block)
        columns = _make_observation_columns(episode, rows, spec)
        yield columns | {name: values[rows] for name, values in step_columns.items()}


def _make_observation_columns(episode: Episode, rows: slice, spec: Spec) -> Columns:
    image_columns = {}
    vector_columns = {}
    for key in spec.observations:
        values = episode.observations[key.name][rows]
        if key.is_camera:
            image_columns[f"observation.images.{key.name}"] = values
        else:
            vector_columns[f"observation.{key.name}"] = values.reshape(len(values), -1)
    states = [vector_columns[f"observation.{key.name}"] for key in spec.observations if len(key.shape) < 3]
    state_columns = {STATE_FEATURE: np.concatenate(states, axis=1)} if states else {}
    return state_columns | vector_columns | image_columns


def _make_step_columns(episode: Episode, episode_index: int, first_row: int, rate_hz: float) -> Columns:
    frame_indices = np.arange(len(episode) + 1)
    successes = episode.marks[1:] == Mark.YES
    return {
        "action": _repeat_last_row(episode.actions),
        "next.reward": _repeat_last_row(
            successes.astype(np.float32) if episode.rewards is None else episode.rewards
        ),
        "next.success": _repeat_last_row(successes),
        "next.done": frame_indices == len(episode),
        f"{EXTENSION_PREFIX}stamps": episode.stamps,
        f"{EXTENSION_PREFIX}marks": episode.marks,
        f"{EXTENSION_PREFIX}commanded": _repeat_last_row(episode.commanded),
        f"{EXTENSION_PREFIX}controllers": _repeat_last_row(episode.controllers),
        f"{EXTENSION_PREFIX}ending": np.full(len(frame_indices), episode.ending, np.int8),
        f"{EXTENSION_PREFIX}has_rewards": np.full(len(frame_indices), episode.rewards is not None),
        "timestamp": (frame_indices / rate_hz).astype(np.float32),
        "frame_index": frame_indices,
        "episode_index": np.full_like(frame_indices, episode_index),
        "index": first_row + frame_indices,
        "task_index": np.zeros_like(frame_indices),
    }


def _repeat_last_row(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values[-1:]])


def _is_image_column(values: np.ndarray) -> bool:
    return values.ndim == 4


def _describe_feature(name: str, values: np.ndarray, spec: Spec) -> dict[str, Any]:
    if _is_image_column(values):
        return {"dtype": "image", "shape": values.shape[1:], "names": ["height", "width", "channels"]}
    names = [action.name for action in spec.actions] if name == "action" else None
    return {"dtype": values.dtype.name, "shape": [values[0].size], "names": names}


def _to_arrow(values: np.ndarray) -> pa.Array:
    if _is_image_column(values):
        return pa.array([{"bytes": encode_png(image)} for image in values], IMAGE_TYPE)
    flat_values = pa.array(values.ravel())
    row_size = values[0].size
    return flat_values if row_size == 1 else pa.FixedSizeListArray.from_arrays(flat_values, row_size)


def _make_task_table(task: str) -> pa.Table:
    """LeRobot reads this table with pandas, and takes the task's text from the DataFrame's index."""
    column_types = (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    columns = [
        {"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": dtype, "metadata": None}
        for name, pandas_type, dtype in column_types
    ]
    pandas_metadata = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    return pa.table({"task_index": [0], "task": [task]}, metadata={"pandas": json.dumps(pandas_metadata)})
