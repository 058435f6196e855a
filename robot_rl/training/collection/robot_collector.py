"""Online collection on a robot: its episodes are added between iterations, and new policies are sent back."""

import secrets
import time
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import torch

from robot_datasets import Controller, Episode, Mark, UserError
from robot_datasets.errors import DatasetError
from robot_datasets.hdf5.reader import FileSummary, read_episode, read_examples
from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.learner_endpoint import LearnerEndpoint
from robot_rl.robot.sync.packets import LearnerProgress
from robot_rl.training.collection.episode_source import (
    COLLECTING,
    READY_TO_TRAIN,
    CollectionResult,
    EpisodeMetrics,
)
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.export.onnx_export import StochasticPolicyExporter
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import TrainingProgress

ONLINE_POLICY_FILENAME = ".practice.onnx"
SPARE_FRAMES = 1000  # for success examples that the operator adds during the run
IDLE_TIMEOUT_SECONDS = 0.1
MIN_EXPORT_INTERVAL_SECONDS = 2.0  # while iterations are pending
MAX_EXPORT_TIME_FRACTION = 0.1  # of the learner's time


class ReplayBufferFullError(UserError):
    """The robot sent more frames than the replay buffer was allocated for."""


class RobotCollector:
    """An EpisodeSource for the files that a robot uploads.

    A checkpoint counts the files in its replay buffer, so a resumed run adds each later file exactly once.
    """

    def __init__(self, endpoint: LearnerEndpoint, max_episode_steps: int) -> None:
        self.spec = endpoint.spec
        self.max_episode_steps: int | None = max_episode_steps
        self._endpoint = endpoint
        self._exporter: StochasticPolicyExporter | None = None
        self._exported_iteration: int | None = None
        self._next_export_time = 0.0

    def open(self, run_directory: Path, config: TrainConfig, progress: TrainingProgress) -> int:
        self._policy_path = run_directory / ONLINE_POLICY_FILENAME
        self._total_steps = config.steps
        endpoint = self._endpoint
        endpoint.requires_rewards = config.uses_rewards
        progress.token = progress.token or secrets.token_hex(8)
        endpoint.open_run(progress.token)
        if len(endpoint.received_files) < progress.files:
            raise DatasetError(
                f"{endpoint.directory} has {len(endpoint.received_files)} files, but the run has trained on "
                f"{progress.files}. Restore the missing files."
            )
        queued_frames = sum(_count_frames(summary) for summary in endpoint.received_files[progress.files :])
        # The robot finishes its last episode, and an episode of one step has two frames.
        max_steps = max(0, config.steps - progress.steps) + (self.max_episode_steps or 0)
        return queued_frames + 2 * max_steps + SPARE_FRAMES

    def collect_episode(
        self, learner: Learner, progress: TrainingProgress, pending_iterations: int, stop: Event
    ) -> CollectionResult:
        endpoint = self._endpoint
        config = learner.config
        if endpoint.progress is None:
            endpoint.directory.mkdir(exist_ok=True)
        endpoint.file_received.clear()
        # Otherwise the robot takes random actions.
        uses_policy = bool(
            config.head_start or learner.iteration_count or (config.start and learner.replay.size)
        )
        trained_steps = max(0, progress.steps - pending_iterations)
        if not endpoint.progress or endpoint.progress.trained_steps != trained_steps:
            endpoint.progress = LearnerProgress(
                total_steps=config.steps,
                received_steps=0,
                trained_steps=trained_steps,
                needs_random_actions=not uses_policy,
            )
        if progress.files < len(endpoint.received_files):
            return self._add_file(learner, progress, endpoint.received_files[progress.files])
        if uses_policy and self._is_export_due(learner, pending_iterations):
            self._export_policy(learner, progress)
        if pending_iterations:
            return READY_TO_TRAIN
        endpoint.file_received.wait(IDLE_TIMEOUT_SECONDS)
        return COLLECTING

    def report_completion(self) -> None:
        """Tell the robot that the run is complete, which it may have been before this process started."""
        self._endpoint.progress = LearnerProgress(
            total_steps=self._total_steps, received_steps=0, trained_steps=self._total_steps
        )

    def _add_file(
        self, learner: Learner, progress: TrainingProgress, summary: FileSummary
    ) -> CollectionResult:
        required_frames = int(learner.replay.size) + _count_frames(summary)
        capacity = len(learner.replay.state)
        if required_frames > capacity:
            raise ReplayBufferFullError(
                f"The replay buffer is full: {summary.path.name} needs {required_frames:,} frames in total, "
                f"and the capacity is {capacity:,}. Restart train.launch.py with the same arguments to "
                "resume with a larger buffer."
            )
        progress.files += 1
        if not summary.step_count:
            learner.add_examples(read_examples(summary.path))
            return COLLECTING
        episode = read_episode(summary.path)
        clones_interventions = learner.config.mix.demo_share and not summary.motionless
        learner.add_episode(episode if clones_interventions else _relabel_as_policy_steps(episode), 0)
        progress.steps += len(episode)
        progress.episodes += 1
        metrics = {"episode": progress.episodes, **_compute_episode_metrics(learner, episode)}
        return CollectionResult(is_ready_to_train=False, metrics=metrics)

    def _is_export_due(self, learner: Learner, pending_iterations: int) -> bool:
        is_pretraining = learner.iteration_count < learner.config.head_start
        if is_pretraining or learner.iteration_count == self._exported_iteration:
            return False
        return not pending_iterations or time.monotonic() >= self._next_export_time

    def _export_policy(self, learner: Learner, progress: TrainingProgress) -> None:
        start_time = time.monotonic()
        is_first_export = self._exporter is None
        if self._exporter is None:
            self._exporter = StochasticPolicyExporter(learner)
        progress.policies += 1
        self._exporter.write(progress.policies, self._policy_path)
        self._endpoint.policy_file = OutgoingFile(self._policy_path)
        self._exported_iteration = learner.iteration_count
        # The first export includes tracing, so its duration does not predict that of later ones.
        duration = 0.0 if is_first_export else time.monotonic() - start_time
        interval = max(MIN_EXPORT_INTERVAL_SECONDS, duration / MAX_EXPORT_TIME_FRACTION)
        self._next_export_time = time.monotonic() + interval


def _count_frames(summary: FileSummary) -> int:
    return summary.step_count + 1 if summary.step_count else summary.example_count


def _compute_episode_metrics(learner: Learner, episode: Episode) -> EpisodeMetrics:
    """`episode` must be the last one in the replay buffer."""
    metrics = {"takeover": float(episode.demonstrated.mean())}
    if episode.rewards is not None:
        metrics["return"] = float(episode.rewards.sum())
    success_labels = episode.marks[episode.marks != Mark.UNKNOWN]
    if len(success_labels):
        metrics["success"] = float(success_labels[-1])
    if learner.success_classifier and learner.iteration_count:
        last_index = torch.tensor([int(learner.replay.size) - 1], device=learner.device)
        metrics["judged_solved"] = float(learner.predict_success(0, last_index))
    return metrics


def _relabel_as_policy_steps(episode: Episode) -> Episode:
    """Keep the interventions as transitions for the critic, but exclude them from behaviour cloning."""
    commanded = np.where(episode.demonstrated[:, None], episode.actions, episode.commanded)
    controllers = np.full_like(episode.controllers, Controller.POLICY)
    return replace(episode, commanded=commanded, controllers=controllers)
