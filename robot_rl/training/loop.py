"""The training loop: collect episodes, and run one training iteration for each collected step."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from threading import Event

from robot_rl.console import show_progress_bar
from robot_rl.training.collection.episode_source import EpisodeMetrics, EpisodeSource
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import TrainingProgress, save_checkpoints
from robot_rl.training.run.metrics import MetricsLogger

ITERATIONS_PER_LOG = 100
RECENT_EPISODE_COUNT = 10  # summarised beside the progress bar


@dataclass(frozen=True)
class SeedRun:
    """One seed's run. `collector` is None if the run is offline."""

    directory: Path
    progress: TrainingProgress
    collector: EpisodeSource | None


class TrainingLoop:
    """Advances one run for each of the learner's seeds.

    An iteration runs only once every seed has collected the step for it. Each seed's episodes and gradient
    steps therefore alternate exactly as they would if it trained alone.
    """

    def __init__(self, learner: Learner, seed_runs: Sequence[SeedRun]) -> None:
        self._learner = learner
        self._config = learner.config
        self._seed_runs = seed_runs
        self._start_time = time.monotonic() - seed_runs[0].progress.seconds
        self._recent_episodes: deque[EpisodeMetrics] = deque(maxlen=RECENT_EPISODE_COUNT)

    @property
    def completed_steps(self) -> int:
        """The number of steps that have been both collected and trained on."""
        if self._config.offline:
            return self._learner.iteration_count
        step_counts = [run.progress.steps - self._count_pending_iterations(run) for run in self._seed_runs]
        return max(0, min(step_counts))

    def run(self, stop: Event) -> None:
        """Train until `config.steps` is reached or `stop` is set. In both cases a checkpoint is saved."""
        config = self._config
        self._save_checkpoints(loggers=[])
        with ExitStack() as stack:
            loggers = []
            for run in self._seed_runs:
                logger = MetricsLogger(run.directory, run.progress.metrics_bytes, self.completed_steps)
                loggers.append(stack.enter_context(closing(logger)))
            show_progress = stack.enter_context(
                show_progress_bar(config.preset, config.steps, self.completed_steps)
            )

            def on_model_epoch(epoch: int) -> None:
                if stop.is_set():
                    raise InterruptedError
                show_progress(self.completed_steps, f"fitting the model, epoch {epoch}")

            checkpoint_time = time.monotonic()
            while self.completed_steps < config.steps and not stop.is_set():
                if self._collect_episodes(loggers, stop):
                    show_progress(self.completed_steps, self._format_status())
                else:
                    try:
                        self._learner.run_iteration(on_model_epoch)
                    except InterruptedError:
                        break  # the resumed run repeats this model fit
                    self._log_if_due(loggers, show_progress)
                if time.monotonic() - checkpoint_time > config.checkpoint_seconds:
                    self._save_checkpoints(loggers)
                    checkpoint_time = time.monotonic()
            self._save_checkpoints(loggers)

    def _collect_episodes(self, loggers: Sequence[MetricsLogger], stop: Event) -> bool:
        """Poll each seed's collector, and return whether any of them delays the next iteration."""
        is_collecting = False
        for run, logger in zip(self._seed_runs, loggers, strict=True):
            if run.collector is None:
                continue
            pending_iterations = self._count_pending_iterations(run)
            result = run.collector.collect_episode(self._learner, run.progress, pending_iterations, stop)
            if not result.is_ready_to_train:
                is_collecting = True
            if result.metrics:
                logger.write(run.progress.steps, result.metrics)
                self._recent_episodes.append(result.metrics)
        return is_collecting

    def _count_pending_iterations(self, run: SeedRun) -> int:
        online_iterations = max(0, run.progress.steps - self._config.random_steps)
        return self._config.head_start + online_iterations - self._learner.iteration_count

    def _log_if_due(
        self, loggers: Sequence[MetricsLogger], show_progress: Callable[[int, str], None]
    ) -> None:
        learner = self._learner
        step = self.completed_steps
        if learner.iteration_count % ITERATIONS_PER_LOG and step != self._config.steps:
            return
        learner.check_divergence()
        for seed_index, logger in enumerate(loggers):
            logger.write(step, learner.get_diagnostics(seed_index) | {"seconds": self._get_elapsed_seconds()})
        show_progress(step, self._format_status())

    def _format_status(self) -> str:
        iteration_count = self._learner.iteration_count
        if iteration_count < self._config.head_start:
            return f"pretraining: {iteration_count} of {self._config.head_start}"
        successes = [metrics["success"] for metrics in self._recent_episodes if "success" in metrics]
        if successes:
            return f"solved {sum(successes):.0f} of the last {len(successes)}"
        returns = [metrics["return"] for metrics in self._recent_episodes if "return" in metrics]
        return f"return {fmean(returns):.1f}" if returns else ""

    def _get_elapsed_seconds(self) -> float:
        return round(time.monotonic() - self._start_time, 2)

    def _save_checkpoints(self, loggers: Sequence[MetricsLogger]) -> None:
        """`loggers` is empty before the metrics files are opened."""
        for run, logger in zip(self._seed_runs, loggers, strict=False):
            run.progress.seconds = self._get_elapsed_seconds()
            run.progress.metrics_bytes = logger.sync_to_disk()
        save_checkpoints(self._learner, {run.directory: run.progress for run in self._seed_runs})
