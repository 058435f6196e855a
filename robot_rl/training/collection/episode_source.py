"""The interface between the training loop and a source of online episodes."""

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Protocol

from robot_datasets import Spec
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import TrainingProgress

EpisodeMetrics = dict[str, float]  # only logged, and never an input to training


@dataclass(frozen=True)
class CollectionResult:
    """The outcome of one call to `EpisodeSource.collect_episode`."""

    is_ready_to_train: bool  # if False, the loop polls the source again before the next iteration
    metrics: EpisodeMetrics = field(default_factory=dict)  # of the added episode, if it is to be logged


READY_TO_TRAIN = CollectionResult(is_ready_to_train=True)
COLLECTING = CollectionResult(is_ready_to_train=False)


class EpisodeSource(Protocol):
    """Supplies one seed's online episodes."""

    spec: Spec
    max_episode_steps: int | None

    def open(self, run_directory: Path, config: TrainConfig, progress: TrainingProgress) -> int:
        """Prepare for the rest of the run, and return the replay capacity that it needs, in frames."""

    def collect_episode(
        self, learner: Learner, progress: TrainingProgress, pending_iterations: int, stop: Event
    ) -> CollectionResult:
        """Add at most one episode to `learner`, and update `progress`."""
