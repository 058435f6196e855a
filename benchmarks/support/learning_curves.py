"""Learning curves of exported policies. Each point is saved when measured, so a benchmark can resume."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from time import process_time
from typing import Any, TypeVar

from robot_datasets.atomic_io import atomic_write
from robot_datasets.errors import OutputPathError
from robot_rl import evaluate, resume, train
from robot_rl.console import console

# Each point has the fields of an EvaluationResult, the `step`, and the cumulative `cpu_seconds` of training.
Curve = list[dict[str, float]]
GroupKey = TypeVar("GroupKey")


@dataclass(frozen=True)
class Trial:
    """One training run, which is evaluated at several steps."""

    run_directory: Path
    preset: str
    task: str
    seed: int
    evaluation_steps: Sequence[int]  # a training episode that is in progress at one of these is truncated
    evaluation_episode_count: int
    datasets: Sequence[Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    target_success_rate: float | None = None  # training stops when an evaluation reaches it
    evaluation_seed: int = 0

    def measure_curve(self) -> Curve:
        """Train and evaluate, starting after the last saved point."""
        console.quiet = True
        cache_path = self.run_directory.with_suffix(".json")
        points: Curve = json.loads(cache_path.read_text()) if cache_path.exists() else []
        for step in self.evaluation_steps[len(points) :]:
            if self._has_reached_target(points):
                break
            previous_cpu_seconds = points[-1]["cpu_seconds"] if points else 0
            start_time = process_time()
            policy_path = self._train_until(step)
            cpu_seconds = previous_cpu_seconds + process_time() - start_time
            result = evaluate(
                policy_path, self.task, episodes=self.evaluation_episode_count, seed=self.evaluation_seed
            )
            points.append({"step": step, "cpu_seconds": cpu_seconds} | asdict(result))
            with atomic_write(cache_path) as temporary_path:
                temporary_path.write_text(json.dumps(points))
        points = points[: len(self.evaluation_steps)]
        measured_steps = [point["step"] for point in points]
        expected_steps = list(self.evaluation_steps[: len(points)])
        if measured_steps != expected_steps:
            raise OutputPathError(
                f"{cache_path} was measured at steps {measured_steps}, not {expected_steps}. "
                "Choose another --out."
            )
        return points

    def _has_reached_target(self, points: Curve) -> bool:
        if not points or self.target_success_rate is None:
            return False
        return points[-1]["success_rate"] >= self.target_success_rate

    def _train_until(self, step: int) -> Path:
        if self.run_directory.exists():
            return resume(self.run_directory, steps=step)
        return train(
            self.preset,
            self.run_directory,
            task=self.task,
            data=self.datasets,
            steps=step,
            seed=self.seed,
            settings={"threads": 1, **self.settings},
        )


def measure_curves(
    trials: Mapping[GroupKey, Sequence[Trial]], process_count: int
) -> dict[GroupKey, list[Curve]]:
    """Run the trials in a pool of single-threaded processes."""
    with get_context("spawn").Pool(process_count) as pool:
        async_results = {
            key: [pool.apply_async(trial.measure_curve) for trial in group] for key, group in trials.items()
        }
        pool.close()
        pool.join()
    return {key: [result.get() for result in group] for key, group in async_results.items()}


def compute_mean_cpu_minutes(curves: Sequence[Curve]) -> float:
    return fmean(curve[-1]["cpu_seconds"] for curve in curves) / 60
