"""The sweep's driver: it validates the sweep file, distributes the trials, and collects their results."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

from robot_datasets import Dataset, UserError
from robot_datasets.atomic_io import atomic_write, stage_directory
from robot_rl.config_loading import load_config_file
from robot_rl.console import show_progress_bar
from robot_rl.envs.factory import get_task_file, open_task
from robot_rl.errors import ConfigError
from robot_rl.reports.html_report import write_report
from robot_rl.reports.run_groups import RunSummary, group_runs
from robot_rl.training.config.resolution import build_config
from robot_rl.training.run.directory import lock_run_directory
from robot_rl.workflows.collect import collect
from robot_rl.workflows.sweep.grid import SweepConfig, SweepTrial, TaskInputs
from robot_rl.workflows.sweep.ray_executor import RayExecutor
from robot_rl.workflows.sweep.worker import (
    RESULT_FILENAME,
    TASK_FILENAME,
    VIDEO_FILENAME,
    FileContents,
    run_trial,
    write_files,
)

log = logging.getLogger(__name__)


class TrialFailedError(UserError):
    """One or more runs of a sweep failed."""


def sweep(file: str | Path, out: str | Path, *, address: str | None = None) -> Path:
    """Train the runs of a sweep file that `out` does not contain yet, and return the report's path.

    If some runs fail, the others are finished and reported before a UserError is raised.
    """
    sweep_path = Path(file)
    output_directory = Path(out)
    config = load_config_file(SweepConfig, sweep_path)
    # Settings, tasks and datasets are validated before any work starts.
    for preset, task, settings in product(config.presets, config.tasks, config.iterate_settings()):
        build_config(preset, settings | {"task": task})
    inputs_by_task = {task: _resolve_inputs(config, task, sweep_path) for task in config.tasks}

    output_directory.mkdir(parents=True, exist_ok=True)
    with lock_run_directory(output_directory):
        for task, inputs in inputs_by_task.items():
            if task and config.demos:
                demonstrations = _record_demonstrations(task, config.demos, output_directory)
                inputs_by_task[task] = replace(inputs, datasets=(*inputs.datasets, demonstrations))
        contents_by_path = _read_inputs(inputs_by_task.values())
        digests = {path: _compute_digest(contents) for path, contents in contents_by_path.items()}
        trials = config.build_trials(inputs_by_task, digests)
        pending_trials = [trial for trial in trials if not _is_finished(trial, output_directory)]
        log.info("%d runs, of which %d are finished.", len(trials), len(trials) - len(pending_trials))
        errors = {}
        if pending_trials:
            errors = _run_trials(config, pending_trials, contents_by_path, output_directory, address)
        finished_trials = [trial for trial in trials if _is_finished(trial, output_directory)]
        report_path = _write_results(finished_trials, output_directory)
    if errors:
        directory, error = next(iter(errors.items()))
        raise TrialFailedError(
            f"{len(errors)} of {len(trials)} runs failed. Repeat the command to retry them. "
            f"{directory}: {error}"
        )
    return report_path


def _resolve_inputs(config: SweepConfig, task: str | None, sweep_path: Path) -> TaskInputs:
    """Return the absolute paths of a task's inputs, after checking that the task and datasets open."""
    task_file = None
    if task:
        if get_task_file(task):
            task_file = (sweep_path.parent / Path(task).expanduser()).resolve()
        if task_file and config.demos:
            raise ConfigError(
                f"{sweep_path} sets `demos`, but {task} has no scripted policy. "
                "Import the file, and list the dataset in `data`."
            )
        with open_task(task_file or task):
            pass
    paths = [sweep_path.parent / Path(name).expanduser() for name in config.get_dataset_names(task)]
    return TaskInputs(tuple(Dataset(path).directory.resolve() for path in paths), task_file)


def _record_demonstrations(task: str, episode_count: int, output_directory: Path) -> Path:
    """Return the dataset's directory. One from an earlier invocation is reused."""
    directory = output_directory / "demos" / f"{task.replace('/', '-')}-{episode_count}"
    if not directory.exists():
        with stage_directory(directory) as staging_path:
            collect(task, staging_path, episodes=episode_count)
    return directory.resolve()


def _read_inputs(task_inputs: Iterable[TaskInputs]) -> dict[Path, FileContents]:
    contents_by_path: dict[Path, FileContents] = {}
    for inputs in task_inputs:
        for directory in inputs.datasets:
            paths = [summary.path for summary in Dataset(directory).file_summaries]
            contents_by_path[directory] = {path.name: path.read_bytes() for path in paths}
        if inputs.task_file:
            contents_by_path[inputs.task_file] = {TASK_FILENAME: inputs.task_file.read_bytes()}
    return contents_by_path


def _compute_digest(contents: FileContents) -> str:
    file_digests = [hashlib.sha256(content).digest() for content in contents.values()]
    return hashlib.sha256(b"".join(file_digests)).hexdigest()


def _is_finished(trial: SweepTrial, output_directory: Path) -> bool:
    return (output_directory / trial.directory / RESULT_FILENAME).exists()


def _run_trials(
    config: SweepConfig,
    trials: Sequence[SweepTrial],
    contents_by_path: Mapping[Path, FileContents],
    output_directory: Path,
    address: str | None,
) -> dict[Path, Exception]:
    """Store each run as it finishes. Return the errors of the failed runs, by run directory."""
    errors = {}
    with (
        closing(RayExecutor(address)) as executor,
        show_progress_bar("sweep", len(trials)) as update_progress,
    ):
        references = {path: executor.put_object(contents) for path, contents in contents_by_path.items()}
        arguments_by_directory = {}
        for trial in trials:
            input_references = [references[path] for path in trial.inputs.paths]
            arguments_by_directory[output_directory / trial.directory] = (trial, config, *input_references)
        results = executor.run_calls(run_trial, arguments_by_directory, config.cpus, config.gpus)
        for completed_count, (directory, result) in enumerate(results, 1):
            if isinstance(result, Exception):
                errors[directory] = result
                log.warning("%s: %s", directory, result)
            else:
                with stage_directory(directory) as staging_path:
                    write_files(result, staging_path)
            update_progress(completed_count, f"{len(errors)} failed" if errors else "")
    return errors


def _write_results(trials: Sequence[SweepTrial], output_directory: Path) -> Path:
    """Write results.json and report.html, and return the path of the report."""
    runs = []
    rows = []
    for trial in trials:
        run = RunSummary.from_directory(output_directory / trial.directory)
        result = json.loads((run.directory / RESULT_FILENAME).read_bytes())
        run.evaluation_caption = result.pop("summary")
        runs.append(run)
        rows.append(
            {
                "run": str(trial.directory),
                "preset": trial.preset,
                "task": trial.task,
                "seed": trial.seed,
                "settings": trial.settings,
                **result,
            }
        )
    with atomic_write(output_directory / "results.json") as temporary_path:
        temporary_path.write_text(json.dumps(rows, indent=1))
    groups = group_runs(runs)
    for group in groups:
        video_paths = (run.directory / VIDEO_FILENAME for run in group.runs)
        group.video = next((path.read_bytes() for path in video_paths if path.exists()), None)
    return write_report(groups, output_directory / "report.html")
