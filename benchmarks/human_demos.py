"""The default `rce` on robomimic's human demos, with no reward, intervention or operator label.

    python -m benchmarks.human_demos --data DIRECTORY

DIRECTORY, or its subdirectory robomimic, holds lift_ph.hdf5, can_ph.hdf5 and square_ph.hdf5. Each result is
saved in the output directory when it is measured, and the same command resumes from there.
"""

import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import tyro

from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.learning_curves import Curve, Trial, measure_curves
from benchmarks.support.reporting import format_percentages, print_report
from robot_datasets.editor import drop
from robot_rl import import_data
from robot_rl.config_loading import parse_override

Task = Literal["lift", "can", "square"]
DEMO_COUNTS = {"lift": 20, "can": 20, "square": 50}
CAMERAS = "agentview,robot0_eye_in_hand"
ROBOT_KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")
METRICS = ("ever_solved", "success_rate", "classifier_precision", "classifier_recall")


def find_task_file(data_directory: Path, task: str) -> Path:
    filename = f"{task}_ph.hdf5"
    for path in (data_directory / filename, data_directory / "robomimic" / filename):
        if path.is_file():
            return path
    raise SystemExit(f"{data_directory} has no {filename}. Specify the directory of the files with --data.")


def import_demos(path: Path, demo_count: int, skipped_count: int, cameras: bool, directory: Path) -> None:
    """Import `demo_count` demos of the file `path`, after its first `skipped_count`."""
    options: dict[str, Any] = {"camera": CAMERAS, "keys": ROBOT_KEYS} if cameras else {}
    import_data(path, directory, episodes=skipped_count + demo_count, **options)
    if skipped_count:
        drop(directory, range(skipped_count))


def format_metric(points: Sequence[dict[str, float]], metric: str) -> str:
    """Return each seed's value and their mean, or nothing if the metric is undefined."""
    values = [point[metric] for point in points if point[metric] is not None]
    return f"{format_percentages(values)} (mean {fmean(values):.0%})" if values else ""


def main(
    data: Path,
    out: Path = Path("runs/human_demos"),
    tasks: tuple[Task, ...] = ("lift", "can", "square"),
    seeds: tuple[int, ...] = (0, 1),
    marks: tuple[int, ...] = (1, 12_000),
    episodes: int = 100,
    cameras: bool = False,
    tuning: bool = False,
    settings: tuple[str, ...] = (),
    jobs: int = 2,
) -> None:
    """Evaluate the exported policy on new episodes of each file's own simulator.

    Args:
        marks: The online steps to evaluate at. After 1 step, the policy is the cloned one.
        episodes: The number of episodes in each evaluation.
        cameras: Observe a scene camera and a wrist camera, in place of the object's pose.
        tuning: Use the demos that follow the reported ones, and other evaluation episodes.
        settings: Overrides for every run, in the format of `robot-rl train --set`.
        jobs: The number of concurrent runs, with one thread each.
    """
    overrides: dict[str, Any] = dict(parse_override(text, "--settings") for text in settings)
    run_suffix = f"-{zlib.crc32(repr(overrides).encode()):08x}" if overrides else ""
    paths = {task: find_task_file(data, task) for task in tasks}
    trials: dict[str, list[Trial]] = {}
    for task, path in paths.items():
        directory = out / (task + ("-cameras" if cameras else "") + ("-tuning" if tuning else ""))
        demo_count = DEMO_COUNTS[task]
        record_dataset = partial(import_demos, path, demo_count, demo_count if tuning else 0, cameras)
        dataset = ensure_dataset(directory / "data", record_dataset)
        trials[task] = [
            Trial(
                run_directory=directory / f"rce{run_suffix}-{seed}",
                preset="rce",
                task=str(path),
                seed=seed,
                evaluation_steps=marks,
                evaluation_episode_count=episodes,
                evaluation_seed=int(tuning),
                datasets=[dataset],
                settings=overrides,
            )
            for seed in seeds
        ]
    results: dict[str, list[Curve]] = measure_curves(trials, jobs)

    rows = []
    for name, curves in results.items():
        for step, points in zip(marks, zip(*curves, strict=True), strict=True):
            rows.append([name, step, *(format_metric(points, metric) for metric in METRICS)])
    print_report(["task", "steps", *METRICS], rows, {"seeds": seeds, "results": results})


if __name__ == "__main__":
    tyro.cli(main)
