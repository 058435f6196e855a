"""One trial, as a Ray worker runs it. Files are passed as bytes, so the nodes need no shared file system."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from robot_rl.console import console
from robot_rl.reports.run_groups import RunSummary
from robot_rl.training.api import train
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.workflows.report import evaluate_run
from robot_rl.workflows.sweep.grid import SweepConfig, SweepTrial

FileContents = Mapping[str, bytes]  # by relative path

RESULT_FILENAME = "result.json"
VIDEO_FILENAME = "video.mp4"
TASK_FILENAME = "task.hdf5"


def run_trial(trial: SweepTrial, config: SweepConfig, *input_contents: FileContents) -> FileContents:
    """Train and evaluate, and return the run directory. `input_contents` match `trial.inputs.paths`."""
    console.quiet = True
    with TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory) / "run"
        input_directories = [Path(temporary_directory) / str(index) for index in range(len(input_contents))]
        for contents, directory in zip(input_contents, input_directories, strict=True):
            write_files(contents, directory)
        train(
            trial.preset,
            run_directory,
            task=input_directories[-1] / TASK_FILENAME if trial.inputs.task_file else trial.task,
            data=input_directories[: len(trial.inputs.datasets)],
            seed=trial.seed,
            settings={"threads": config.cpus} | trial.settings,
        )
        write_result(run_directory, config.episodes, record_video=trial.seed == config.seeds[0])
        _restore_input_paths(run_directory, trial)
        paths = [path for path in run_directory.rglob("*") if path.is_file()]
        return {str(path.relative_to(run_directory)): path.read_bytes() for path in paths}


def write_files(contents: FileContents, directory: Path) -> None:
    for relative_path, content in contents.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def write_result(run_directory: Path, episode_count: int, record_video: bool) -> None:
    """Evaluate the run, and write the result's fields and a `summary` sentence to result.json."""
    video_path = run_directory / VIDEO_FILENAME if record_video else None
    evaluation = evaluate_run(RunSummary.from_directory(run_directory), None, episode_count, video_path)
    fields = asdict(evaluation.result) if evaluation.result else {}
    (run_directory / RESULT_FILENAME).write_text(json.dumps(fields | {"summary": str(evaluation)}))


def _restore_input_paths(run_directory: Path, trial: SweepTrial) -> None:
    """Make the checkpoint refer to the user's files, in place of the worker's temporary copies."""
    inputs = trial.inputs
    original_paths = {
        "data": tuple(str(path) for path in inputs.datasets),
        "task": str(inputs.task_file) if inputs.task_file else trial.task,
    }
    checkpoint = load_checkpoint(run_directory)
    replace(checkpoint, config=checkpoint.config.model_copy(update=original_paths)).save()
