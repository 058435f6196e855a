"""The back end of the dataset viewer (page/): episode lists, plots, images and success label edits."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import numpy as np
from pydantic import Field

from robot_datasets import Dataset, Mark, UserError, editor
from robot_datasets.errors import DatasetError
from robot_datasets.formats.image_codec import encode_png
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.reader import FileSummary, open_file, read_episode, read_rows
from robot_rl.config_loading import StrictModel
from robot_rl.http_server import HttpResponse, LoopbackHttpServer, read_static_file

MAX_POINTS_PER_CURVE = 2000
MAX_CURVES_PER_PLOT = 16
MAX_GALLERY_EXAMPLES = 60
MAX_PREVIEW_VALUES = 4  # of each observation, for an example without images


class LabelEditRequest(StrictModel):
    """Sets the success label of frames [start, stop) of an episode file."""

    file: str
    start: Annotated[int, Field(ge=0)]
    stop: Annotated[int, Field(ge=1)]
    label: Mark


@contextmanager
def view_data(dataset: str | Path, *, port: int = 0) -> Iterator[str]:
    """Serve the viewer for the duration of the `with` block, and yield its URL."""
    viewer = DatasetViewer(Path(dataset))
    with closing(LoopbackHttpServer(viewer.route_request, port)) as server:
        yield server.url


class DatasetViewer:
    """Handles the page's requests. A request can access only the files that the dataset lists."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._dataset = Dataset(directory)
        observations = self._dataset.spec.observations
        self._image_keys = [key for key in observations if len(key.shape) == 3]
        self._state_keys = [key for key in observations if len(key.shape) != 3]

    def route_request(self, path: str, body: bytes | None) -> HttpResponse | None:
        try:
            match path.split("/"), body:
                case ["frame", filename, camera_index, frame_index], None:
                    summary = self._find_file(filename)
                    return "image/png", self._encode_image(summary, int(camera_index), int(frame_index))
                case ["dataset"], None:
                    self._dataset = Dataset(self._directory)  # it may have been edited
                    content = self._describe_dataset()
                case ["episode", filename], None:
                    content = self._describe_episode(self._find_file(filename))
                case ["examples"], None:
                    content = {"examples": self._sample_examples()}
                case ["label"], bytes():
                    content = self._edit_labels(LabelEditRequest.model_validate_json(body))
                case ["undo"], bytes():
                    content = {"message": f"Undid {editor.undo(self._directory)}."}
                case _:
                    return read_static_file(__package__, path)
        except (UserError, OSError) as error:
            content = {"error": str(error)}
        return "application/json", json.dumps(content).encode()

    def _find_file(self, quoted_filename: str) -> FileSummary:
        filename = unquote(quoted_filename)
        for summary in self._dataset.file_summaries:
            if summary.path.name == filename:
                return summary
        raise DatasetError(f"The dataset has no file {filename}. Reload the page.")

    def _describe_dataset(self) -> dict[str, Any]:
        dataset = self._dataset
        episodes = []
        for summary in dataset.file_summaries:
            if summary.ending is None:  # a file of stand-alone examples
                continue
            flags = [summary.ending.name.lower()]
            if summary.motionless:
                flags.append("motionless")
            episodes.append(
                {
                    "file": summary.path.name,
                    "steps": summary.step_count,
                    "examples": summary.example_count,
                    "flags": flags,
                }
            )
        info = dataset.info()
        return {
            "name": str(self._directory),
            "rate_hz": dataset.spec.rate_hz,
            "transitions": info.transitions,
            "examples": info.examples,
            "damaged": info.damaged,
            "cameras": [key.name for key in self._image_keys],
            "episodes": episodes,
        }

    def _describe_episode(self, summary: FileSummary) -> dict[str, Any]:
        episode = read_episode(summary.path, lazily=True)
        plots = [_build_plot(key.name, episode.observations[key.name]) for key in self._state_keys]
        scaled_actions = summary.spec.normalize_actions(episode.actions)
        action_names = [action.name for action in summary.spec.actions]
        plots.append(_build_plot("actions, scaled to their bounds", scaled_actions, action_names))
        if episode.rewards is not None:
            plots.append(_build_plot("reward", episode.rewards))
        return {
            "labels": _encode_run_lengths(episode.marks),
            "controllers": _encode_run_lengths(episode.controllers),
            "plots": plots,
        }

    def _encode_image(self, summary: FileSummary, camera_index: int, frame_index: int) -> bytes:
        frame_count = max(summary.step_count + 1, summary.example_count)
        if not (0 <= camera_index < len(self._image_keys) and 0 <= frame_index < frame_count):
            raise ValueError(f"Camera {camera_index} or frame {frame_index} is out of range.")
        array_schema = schema.ArraySchema.from_key(self._image_keys[camera_index])
        image = read_rows(summary.path, array_schema, frame_index, frame_index + 1)[0]
        if image.dtype != np.uint8:  # a depth image
            image = (255 * (image - image.min()) / (np.ptp(image) or 1)).astype(np.uint8)
        channel_count = 3 if image.shape[2] >= 3 else 1
        return encode_png(image[..., :channel_count])

    def _sample_examples(self) -> list[dict[str, Any]]:
        """Describe success examples that are evenly spaced over the dataset."""
        summaries = self._dataset.file_summaries
        total = sum(summary.example_count for summary in summaries)
        indices = np.linspace(0, total - 1, min(MAX_GALLERY_EXAMPLES, total)).round().astype(int)
        examples = []
        offset = 0
        for summary in summaries:
            is_in_file = (offset <= indices) & (indices < offset + summary.example_count)
            if is_in_file.any():
                examples += self._describe_examples(summary, indices[is_in_file] - offset)
            offset += summary.example_count
        return examples

    def _describe_examples(self, summary: FileSummary, example_indices: np.ndarray) -> list[dict[str, Any]]:
        """`example_indices` count the file's success examples, not its frames."""
        cameras = [
            index for index, key in enumerate(self._image_keys) if key.name not in summary.missing_keys
        ]
        preview_keys = (
            [] if cameras else [key for key in self._state_keys if key.name not in summary.missing_keys]
        )
        examples = []
        with open_file(summary.path) as file:
            if summary.step_count:
                example_frames = np.flatnonzero(file.read_array(schema.MARKS) == Mark.YES)
            else:
                example_frames = np.arange(file.frame_count)
            # The labels may have been edited since the summary was read.
            example_indices = example_indices[example_indices < len(example_frames)]
            for frame in example_frames[example_indices].tolist():
                values = {}
                for key in preview_keys:
                    row = file.read_array(schema.ArraySchema.from_key(key), frame, frame + 1)
                    values[key.name] = row.ravel()[:MAX_PREVIEW_VALUES].tolist()
                examples.append(
                    {"file": summary.path.name, "frame": frame, "cameras": cameras, "values": values}
                )
        return examples

    def _edit_labels(self, request: LabelEditRequest) -> dict[str, Any]:
        frames = slice(request.start, request.stop)
        changed_count = editor.mark(self._directory, request.file, frames, request.label)
        return {"message": f"Changed {changed_count} frames."}


def _build_plot(title: str, values: np.ndarray, curve_names: list[str] | None = None) -> dict[str, Any]:
    """`values` has one row for each timestep, and each of its flattened columns is a curve."""
    values = values.reshape(len(values), -1)
    stride = 1 + len(values) // MAX_POINTS_PER_CURVE
    if values.shape[1] > MAX_CURVES_PER_PLOT:
        title += f" (the first {MAX_CURVES_PER_PLOT} of {values.shape[1]})"
    curves = values[::stride, :MAX_CURVES_PER_PLOT].T.tolist()
    return {"title": title, "names": curve_names, "stride": stride, "curves": curves}


def _encode_run_lengths(values: np.ndarray) -> list[tuple[int, int, int]]:
    """Return (start, stop, value) for each run of equal values."""
    change_indices = (np.flatnonzero(np.diff(values)) + 1).tolist()
    boundaries = [0, *change_indices, len(values)]
    return [(start, stop, int(values[start])) for start, stop in pairwise(boundaries)]
