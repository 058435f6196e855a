"""The success rate of exported policies on 100 new episodes, and the duration and memory of training.

    python -m benchmarks.learning --out DIR                                   # Lift, from 20 scripted demos
    python -m benchmarks.learning --out DIR --task arm/reach --presets rce-paper --examples 200 --steps None

Each result is saved in DIR when it is measured, and the same command resumes from there.
"""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import tyro
from PIL import Image

from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.cli_process import ROBOT_RL_COMMAND, measure_command
from benchmarks.support.reporting import format_percentages, print_report
from robot_datasets import Dataset
from robot_rl import collect, import_data
from robot_rl.training.config.presets import PRESETS

DEMO_COUNT = 20


def train_and_evaluate(run_directory: Path, task: str, train_arguments: list[str]) -> dict[str, float]:
    """Train and evaluate through the CLI, unless the result is cached.

    After a resume, the duration and memory cover only the resumed part.
    """
    result_path = run_directory.with_suffix(".json")
    if not result_path.exists():
        if run_directory.exists():
            cost = measure_command("resume", run_directory)
        else:
            cost = measure_command("train", *train_arguments, "--out", run_directory)
        eval_command = [
            *ROBOT_RL_COMMAND,
            "eval",
            str(run_directory / "policy.onnx"),
            "--task",
            task,
            "--json",
        ]
        evaluation = json.loads(subprocess.check_output(eval_command))
        result = {"minutes": cost.seconds / 60, "megabytes": cost.megabytes} | evaluation
        result_path.write_text(json.dumps(result))
    return json.loads(result_path.read_text())


def collect_successes(task: str, dataset: Path, example_count: int | None) -> Path:
    """Collect `example_count` standalone success examples, or by default DEMO_COUNT demos."""
    return collect(task, dataset, episodes=example_count or DEMO_COUNT, examples_only=bool(example_count))


def collect_photos(task: str, dataset: Path, example_count: int | None, camera: str) -> None:
    """Collect success examples, save the images of `camera` as PNG files, and import only those."""
    with TemporaryDirectory() as directory:
        examples = collect_successes(task, Path(directory) / "examples", example_count)
        photo_directory = Path(directory) / "photos"
        photo_directory.mkdir()
        images = next(Dataset(examples).read_standalone_examples())[camera]
        for index, image in enumerate(images):
            Image.fromarray(image).save(photo_directory / f"{index}.png")
        import_data(photo_directory, dataset, task=task, camera=camera)


def main(
    out: Path,
    task: str = "robosuite/Lift",
    presets: tuple[str, ...] = ("rce", "sqil", "rce-paper", "bc"),
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int | None = 25_000,
    examples: int | None = None,
    photos: str | None = None,
    random_episodes: int = 0,
    settings: tuple[str, ...] = (),
    jobs: int = 1,
) -> None:
    """Compare presets on one dataset.

    Args:
        steps: The training steps of online presets. With None, and for offline presets, the preset's default.
        examples: Train on this many standalone success examples instead of 20 demos.
        photos: Use only this camera of the examples, saved as PNG files and then imported.
        random_episodes: Add this many episodes of random actions to the dataset.
        settings: Overrides for every run, in the format of `robot-rl train --set`.
        jobs: The number of concurrent runs. Durations are only meaningful with 1.
    """

    def record_dataset(directory: Path) -> None:
        if photos:
            collect_photos(task, directory, examples, photos)
        else:
            collect_successes(task, directory, examples)
        if random_episodes:
            collect(task, directory, policy="random", episodes=random_episodes)

    dataset = ensure_dataset(out / "dataset", record_dataset)

    def run_trial(preset: str, seed: int) -> dict[str, float]:
        arguments = [preset, "--task", task, "--data", str(dataset), "--seed", str(seed)]
        if steps and not PRESETS[preset].offline:
            arguments += ["--steps", str(steps)]
        if settings:
            arguments += ["--set", *settings]
        return train_and_evaluate(out / f"{preset}-{seed}", task, arguments)

    with ThreadPoolExecutor(jobs) as pool:
        futures = {key: pool.submit(run_trial, *key) for key in product(presets, seeds)}
    rows = []
    success_rates = {}
    for preset in presets:
        results = [futures[preset, seed].result() for seed in seeds]
        rates = [result["success_rate"] for result in results]
        success_rates[preset] = rates
        max_minutes = max(result["minutes"] for result in results)
        max_megabytes = max(result["megabytes"] for result in results)
        rows.append((preset, format_percentages(rates), f"{fmean(rates):.0%}", max_minutes, max_megabytes))
    columns = [task, "success", "mean", "max minutes", "max MB"]
    print_report(columns, rows, {"task": task, "success": success_rates})


if __name__ == "__main__":
    tyro.cli(main)
