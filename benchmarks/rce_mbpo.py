"""Steps to 90% success for `rce-mbpo`, against `rce` with its default and with the same updates per step.

    python -m benchmarks.rce_mbpo --task arm/reach --examples 100
    python -m benchmarks.rce_mbpo --task arm/push

The same command resumes an interrupted benchmark.
"""

from functools import partial
from pathlib import Path

import tyro

from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.learning_curves import Curve, Trial, compute_mean_cpu_minutes, measure_curves
from benchmarks.support.reporting import format_percentages, print_report
from robot_rl import collect
from robot_rl.training.config.presets import PRESETS

TARGET_SUCCESS_RATE = 0.9
EVALUATION_EPISODE_COUNT = 100


def get_steps_to_target(curve: Curve) -> float | None:
    """Return the step at which the run reached TARGET_SUCCESS_RATE, or None if it never did."""
    last_point = curve[-1]
    return last_point["step"] if last_point["success_rate"] >= TARGET_SUCCESS_RATE else None


def main(
    out: Path = Path("runs/rce_mbpo"),
    task: str = "arm/lift",
    demos: int = 20,
    examples: int | None = None,
    marks: tuple[int, ...] = (400, 600, 900, 1200, 1500, 1800, 2400, 3000),
    seeds: tuple[int, ...] = (0, 1, 2),
    jobs: int = 2,
) -> None:
    """Each run stops at the first evaluation where its exported policy solves 90 of 100 new episodes.

    Args:
        out: Results are saved in a subdirectory that is named after the task and the data.
        examples: Train on this many standalone success examples instead of demos.
        marks: The steps to evaluate at.
        jobs: The number of concurrent runs, with one thread each.
    """
    data_name = f"{examples}-examples" if examples else f"{demos}-demos"
    directory = out / f"{task.replace('/', '-')}-{data_name}"
    record_dataset = partial(collect, task, episodes=examples or demos, examples_only=bool(examples))
    dataset = ensure_dataset(directory / "dataset", record_dataset)

    updates_per_step = PRESETS["rce-mbpo"].updates_per_step
    variants: dict[str, tuple[str, dict]] = {
        "rce-mbpo": ("rce-mbpo", {}),
        "rce": ("rce", {}),
        f"rce-x{updates_per_step}": ("rce", {"updates_per_step": updates_per_step, "bfloat16": True}),
    }
    trials = {}
    for name, (preset, settings) in variants.items():
        trials[name] = [
            Trial(
                run_directory=directory / f"{name}-{seed}",
                preset=preset,
                task=task,
                seed=seed,
                evaluation_steps=marks,
                evaluation_episode_count=EVALUATION_EPISODE_COUNT,
                datasets=[dataset],
                settings=settings,
                target_success_rate=TARGET_SUCCESS_RATE,
            )
            for seed in seeds
        ]

    rows = []
    steps_to_target = {}
    final_rates = {}
    for name, curves in measure_curves(trials, jobs).items():
        steps_to_target[name] = [get_steps_to_target(curve) for curve in curves]
        final_rates[name] = [curve[-1]["success_rate"] for curve in curves]
        steps_cell = ", ".join(str(step or f"over {marks[-1]}") for step in steps_to_target[name])
        rows.append(
            (name, steps_cell, format_percentages(final_rates[name]), compute_mean_cpu_minutes(curves))
        )
    summary = {"task": task, "steps_to_90": steps_to_target, "last_success": final_rates}
    print_report([directory.name, "steps to 90%", "final success", "CPU minutes"], rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
