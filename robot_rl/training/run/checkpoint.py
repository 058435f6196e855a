"""A run's state, except its images, in one .npz file: plain arrays and a JSON header, without pickle."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from robot_datasets import Spec
from robot_datasets.atomic_io import atomic_write, fsync_path, require_free_space
from robot_datasets.errors import require_version
from robot_rl.config_loading import parse_config
from robot_rl.errors import CheckpointError
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner
from robot_rl.training.run.array_names import REPLAY_SIZE
from robot_rl.training.run.learner_state import get_learner_arrays, load_learner_arrays
from robot_rl.training.run.migrations import FORMAT_VERSION, migrate_checkpoint
from robot_rl.training.run.seed_state import extract_seed_state, merge_seed_states

CHECKPOINT_FILENAME = "checkpoint.npz"
CONFIG_FILENAME = "config.yaml"


@dataclass
class TrainingProgress:
    """One seed's counters, which the checkpoint header stores."""

    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    metrics_bytes: int = 0  # the length of metrics.jsonl at this checkpoint
    files: int = 0  # files from the robot that are in the replay buffer
    policies: int = 0  # policies exported for the robot
    token: str = ""  # identifies this run to the robot
    is_snapshot_trained: bool = False  # with `overlap`: whether the next episode's actor has been trained


@dataclass(frozen=True)
class Checkpoint:
    """The content of one run's checkpoint file."""

    run_directory: Path
    config: TrainConfig
    spec: Spec
    progress: TrainingProgress
    iteration_count: int
    arrays: dict[str, np.ndarray]

    def restore_learner(
        self, config: TrainConfig, spare_capacity: int = 0, other_seeds: Sequence["Checkpoint"] = ()
    ) -> Learner:
        """Restore the learner, under a config that may differ in `device` and `steps`.

        `spare_capacity` is in frames. `other_seeds` must have the same settings and iteration count.
        """
        checkpoints = [self, *other_seeds]
        arrays = merge_seed_states([checkpoint.arrays for checkpoint in checkpoints])
        seeds = [checkpoint.config.seed for checkpoint in checkpoints]
        learner = Learner(
            config, self.spec, seeds, int(arrays[REPLAY_SIZE]) + spare_capacity, self.run_directory
        )
        load_learner_arrays(learner, arrays, self.iteration_count)
        return learner

    def save(self) -> None:
        """Replace checkpoint.npz and config.yaml in the run directory, each atomically."""
        config = self.config.model_dump(mode="json")
        header = {
            "format_version": FORMAT_VERSION,
            "config": config,
            "spec": self.spec.to_json(),
            "progress": asdict(self.progress),
            "iteration_count": self.iteration_count,
        }
        arrays: dict[str, Any] = self.arrays
        require_free_space(self.run_directory, sum(array.nbytes for array in arrays.values()))
        with (
            atomic_write(self.run_directory / CHECKPOINT_FILENAME) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, header=json.dumps(header), **arrays)
        with atomic_write(self.run_directory / CONFIG_FILENAME) as temporary_path:
            temporary_path.write_text(yaml.safe_dump(config, sort_keys=False))


def save_checkpoints(learner: Learner, progress_by_run: Mapping[Path, TrainingProgress]) -> None:
    """Save a self-contained checkpoint for each of the learner's seeds, unless training has diverged."""
    learner.check_divergence()
    if learner.vision and learner.replay.size:
        for image_file in learner.vision.replay.disk_arrays:
            fsync_path(image_file.path)
            fsync_path(image_file.path.parent)
    group_arrays = get_learner_arrays(learner)
    for seed_index, (run_directory, progress) in enumerate(progress_by_run.items()):
        config = learner.config.model_copy(update={"seed": learner.seeds[seed_index]})
        arrays = extract_seed_state(group_arrays, seed_index, len(progress_by_run))
        Checkpoint(run_directory, config, learner.spec, progress, learner.iteration_count, arrays).save()


def load_checkpoint(run_directory: Path, *, header_only: bool = False) -> Checkpoint:
    """Read a run's checkpoint. With `header_only`, its `arrays` are empty."""
    path = run_directory / CHECKPOINT_FILENAME
    if not path.is_file():
        raise CheckpointError(
            f"{run_directory} is not a run: it has no {CHECKPOINT_FILENAME}. Pass the --out directory of "
            "`robot-rl train`, or after --seeds one of its subdirectories."
        )
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            names = ["header"] if header_only else list(archive)
            arrays = {name: archive[name] for name in names}
        header = json.loads(str(arrays.pop("header")))
        require_version(header["format_version"], FORMAT_VERSION, path)
        header, arrays = migrate_checkpoint(header, arrays)
        config = parse_config(TrainConfig, header["config"], path)
        spec = Spec.from_json(header["spec"])
        progress = TrainingProgress(**header["progress"])
        return Checkpoint(run_directory, config, spec, progress, header["iteration_count"], arrays)
    except (zipfile.BadZipFile, EOFError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise CheckpointError(
            f"{path} is damaged ({error}). Restore it from a copy, or train again."
        ) from error
    except MemoryError as error:
        raise CheckpointError(f"{path} does not fit into memory, or is damaged ({error}).") from error


def require_trained(checkpoint: Checkpoint) -> None:
    """Raise CheckpointError if the run was saved before its first iteration."""
    if not checkpoint.iteration_count:
        raise CheckpointError(
            f"{checkpoint.run_directory} has made no gradient step yet. Continue it with "
            f"`robot-rl resume {checkpoint.run_directory}`."
        )
