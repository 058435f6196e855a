"""Evaluates the policies of a set of runs, and writes their HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from robot_datasets import UserError
from robot_datasets.errors import ArgumentError
from robot_rl.control.evaluation_result import EvaluationResult
from robot_rl.envs.factory import Task
from robot_rl.errors import PolicyError, TaskError
from robot_rl.objectives.c_learning import CLearningConfig
from robot_rl.reports.html_report import write_report
from robot_rl.reports.run_groups import RunGroup, RunSummary, group_runs
from robot_rl.training.api import POLICY_FILENAME
from robot_rl.training.run.directory import list_run_directories
from robot_rl.workflows.evaluate import evaluate


@dataclass(frozen=True)
class RunEvaluation:
    """The `result` of a run's policy, or the `error` that prevented its evaluation."""

    result: EvaluationResult | None = None
    error: UserError | None = None
    video_error: UserError | None = None  # the policy was evaluated, but could not be recorded

    def __str__(self) -> str:
        if self.result is None:
            return str(self.error)
        if self.video_error:
            return f"{self.result} There is no video. {self.video_error}"
        return str(self.result)


def report(
    runs: str | Path | Sequence[str | Path], out: str | Path, *, task: Task | None = None, episodes: int = 20
) -> Path:
    """Write one HTML file, and return its path. Runs without a simulated task are evaluated on `task`."""
    output_path = Path(out)
    paths = [runs] if isinstance(runs, str | Path) else runs
    # A run that is listed more than once is reported once.
    directories = {
        directory.resolve(): directory for path in paths for directory in list_run_directories(Path(path))
    }
    if not directories:
        raise ArgumentError("A report needs one or more runs.")
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError(f"--out must end in .html, but is {output_path}.")
    if episodes < 0:
        raise ArgumentError(f"--episodes must be 0 or more, but is {episodes}.")
    groups = group_runs([RunSummary.from_directory(directory) for directory in directories.values()])
    if episodes:
        for group in groups:
            _evaluate_group(group, task, episodes)
    return write_report(groups, output_path)


def evaluate_run(
    run: RunSummary, fallback_task: Task | None, episode_count: int, video_path: Path | None
) -> RunEvaluation:
    """Evaluate a run's exported policy. If that fails with a video, it is retried without one."""
    config = run.config
    task = config.task if config.task and not config.own_environment else fallback_task
    if task is None:
        return RunEvaluation(error=TaskError("The run has no simulated task. Give one with --task."))
    goal = config.data[0] if isinstance(config.objective, CLearningConfig) and config.data else None
    if config.is_conditioned and not goal:
        return RunEvaluation(error=PolicyError("Not evaluated: the task or goal is chosen after training."))
    try:
        result = evaluate(
            run.directory / POLICY_FILENAME, task, episodes=episode_count, video=video_path, goal=goal
        )
    except UserError as error:
        if video_path:
            retry = evaluate_run(run, fallback_task, episode_count, None)
            if retry.result:
                return RunEvaluation(retry.result, video_error=error)
        return RunEvaluation(error=error)
    return RunEvaluation(result)


def _evaluate_group(group: RunGroup, fallback_task: Task | None, episode_count: int) -> None:
    """Set each run's caption, and the group's video from the first run that can be recorded."""
    with TemporaryDirectory() as temporary_directory:
        video_path = Path(temporary_directory) / "video.mp4"
        for run in group.runs:
            evaluation = evaluate_run(run, fallback_task, episode_count, None if group.video else video_path)
            run.evaluation_caption = str(evaluation)
            if not group.video and video_path.exists():
                group.video = video_path.read_bytes()
