"""Checks for corrupt files, and for recordings that are likely to impair learning. All data is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from robot_datasets.dataset import list_data_files
from robot_datasets.episode import Episode
from robot_datasets.errors import CorruptFileError, DatasetError, NonFiniteFileError, UserError
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.reader import FileSummary, open_file, read_episode, read_summary
from robot_datasets.lazy_array import RowSliceable, iterate_rows
from robot_datasets.spec import GRIPPER, Spec, get_default_max_age

MIN_EXAMPLE_COUNT = 20
EXAMPLES_PER_READ = 64
ACTION_NOISE_FRACTION = 1e-4  # of an action's range; smaller actions count as zero
SATURATION_THRESHOLD = 0.999  # for an action that is scaled to [-1, 1]
MAX_SATURATED_FRACTION = 0.5  # of an episode's steps
MIN_FROZEN_SECONDS = 1.0
MOTION_THRESHOLD = 0.25  # mean action magnitude, as a fraction of the action's bound

FindingKind = Literal[
    "damaged", "nan", "spec", "gap", "motionless", "saturated", "frozen camera", "few examples"
]


@dataclass(frozen=True)
class Finding:
    """One defect. `file` and `episode` (an index from 0) are None where they do not apply."""

    kind: FindingKind
    message: str
    file: str | None = None
    episode: int | None = None

    def __str__(self) -> str:
        if self.episode is not None:
            return f"{self.kind}: episode {self.episode}: {self.message}"
        if self.file:
            return f"{self.kind}: {self.file}: {self.message}"
        return f"{self.kind}: {self.message}"


def check(folder: str | Path) -> list[Finding]:
    """Return the defects of the dataset in the directory `folder`, in file order."""
    directory = Path(folder)
    paths = list_data_files(directory) if directory.is_dir() else []
    if not paths:
        raise DatasetError(f"{folder} is not a dataset directory, or holds no episodes or examples.")
    findings = []
    episode_count = 0
    example_count = 0
    reference = None
    for path in paths:
        episode_index = None
        try:
            summary = read_summary(path)
            if summary.step_count:
                episode_index = episode_count
                episode_count += 1
            reference = reference or summary
            reference.spec.require_match(summary.spec, reference.path.name, path.name)
            findings += [Finding(kind, text, path.name, episode_index) for kind, text in _check_file(summary)]
            example_count += summary.example_count
        except CorruptFileError as error:
            kind: FindingKind = "nan" if isinstance(error, NonFiniteFileError) else "damaged"
            findings.append(Finding(kind, f"{error.reason}.", path.name, episode_index))
        except UserError as error:
            findings.append(Finding("spec", str(error), path.name, episode_index))
    if example_count < MIN_EXAMPLE_COUNT:
        message = (
            f"The dataset has {example_count} success examples; at least {MIN_EXAMPLE_COUNT} are recommended."
        )
        findings.append(Finding("few examples", message))
    return findings


def _check_file(summary: FileSummary) -> Iterator[tuple[FindingKind, str]]:
    if not summary.step_count:
        _validate_examples(summary)
        return
    spec = summary.spec
    episode = read_episode(summary.path, lazily=True)
    yield from _check_timestamps(episode, spec)
    if _is_motionless(episode, spec):
        yield "motionless", "No action moves the arm."
        return
    yield from _check_saturation(episode, spec)
    yield from _check_cameras(episode, spec)


def _validate_examples(summary: FileSummary) -> None:
    """Read every stand-alone example. The reader raises CorruptFileError for invalid data."""
    keys = [key for key in summary.spec.observations if key.name not in summary.missing_keys]
    with open_file(summary.path) as file:
        for key in keys:
            for start in range(0, summary.example_count, EXAMPLES_PER_READ):
                stop = min(start + EXAMPLES_PER_READ, summary.example_count)
                file.read_array(schema.ArraySchema.from_key(key), start, stop)


def _check_timestamps(episode: Episode, spec: Spec) -> Iterator[tuple[FindingKind, str]]:
    period = 1 / spec.rate_hz
    max_interval = period + get_default_max_age(spec.rate_hz)
    intervals = np.diff(episode.stamps)
    gap_indices = np.flatnonzero((intervals > max_interval) | (intervals < -period))
    if len(gap_indices):
        first_index = gap_indices[0]
        message = (
            f"The timestamps jump in {len(gap_indices)} of {len(episode)} steps. "
            f"The first jump is {intervals[first_index]:.2f} s, after frame {first_index}."
        )
        yield "gap", message


def _is_motionless(episode: Episode, spec: Spec) -> bool:
    # Actions that were reconstructed from the motion of a stationary arm are sensor noise, not zero.
    is_noise = np.abs(episode.actions) < ACTION_NOISE_FRACTION * (spec.high - spec.low)
    return spec.is_motionless(np.where(is_noise, 0, episode.actions))


def _get_arm_action_indices(spec: Spec) -> list[int]:
    return [index for index, action in enumerate(spec.actions) if action.name != GRIPPER]


def _check_saturation(episode: Episode, spec: Spec) -> Iterator[tuple[FindingKind, str]]:
    is_saturated = np.abs(spec.normalize_actions(episode.actions)) >= SATURATION_THRESHOLD
    for index in _get_arm_action_indices(spec):
        fraction = is_saturated[:, index].mean()
        if fraction > MAX_SATURATED_FRACTION:
            name = spec.actions[index].name
            yield "saturated", f"{name} is at or past its bound in {fraction:.0%} of the steps."


def _check_cameras(episode: Episode, spec: Spec) -> Iterator[tuple[FindingKind, str]]:
    relative_actions = np.abs(episode.actions) / np.maximum(-spec.low, spec.high)
    motion = relative_actions[:, _get_arm_action_indices(spec)].max(axis=1, initial=0)
    for key in spec.observations:
        if len(key.shape) != 3:
            continue
        steps = _find_frozen_steps(episode.observations[key.name], motion, spec.rate_hz)
        if steps is not None:
            message = f"{key.name} is constant from frame {steps.start} to {steps.stop}, while the arm moves."
            yield "frozen camera", message


def _find_frozen_steps(images: RowSliceable, motion: np.ndarray, rate_hz: float) -> range | None:
    """Find the first long run of steps that move the arm and leave the image identical.

    `motion`, (T,), is the largest arm action of each step, as a fraction of its bound.
    """
    is_repeated = [np.array_equal(previous, image) for previous, image in pairwise(iterate_rows(images))]
    min_length = min(MIN_FROZEN_SECONDS * rate_hz, len(motion))
    start = 0
    for repeated, run in groupby(is_repeated):
        stop = start + len(list(run))
        if repeated and stop - start >= min_length and motion[start:stop].mean() > MOTION_THRESHOLD:
            return range(start, stop)
        start = stop
    return None
