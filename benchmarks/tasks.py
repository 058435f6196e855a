"""The default settings on seven manipulation tasks, from 20 scripted demos each and no reward.

    python -m benchmarks.tasks --out DIR
    python -m benchmarks.tasks --out DIR --tasks robosuite/Door --parts rce --settings objective.n_step=1

Each result is saved in DIR when it is measured, and the same command resumes from there.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.learning_curves import Curve, Trial, compute_mean_cpu_minutes, measure_curves
from benchmarks.support.reporting import format_percentages, print_report
from robot_datasets import Dataset
from robot_rl import collect
from robot_rl.config_loading import parse_override
from robot_rl.training.config.presets import PRESETS

TASKS = (
    "metaworld/drawer-open-v3",
    "metaworld/push-v3",
    "metaworld/box-close-v3",
    "metaworld/bin-picking-v3",
    "robosuite/Lift",
    "robosuite/Door",
    "robosuite/PickPlaceCan",
)
BASELINE_TASKS = ("metaworld/drawer-open-v3", "metaworld/push-v3", "robosuite/Lift")
EXAMPLE_ONLY_TASKS = ("metaworld/drawer-close-v3-fixed", "metaworld/drawer-open-v3-fixed")
BASELINE_PRESETS = ("sqil", "rce-paper")
PLOT_MARKERS = {"rce": "o", "bc": "s", "sqil": "x", "rce-paper": "+"}
PLOT_COLUMN_COUNT = 3
DEMO_COUNT = 20
EXAMPLE_COUNT = 200
EVALUATION_EPISODE_COUNT = 100

Part = Literal["rce", "bc", "baselines", "examples"]
CurvesByExperiment = Mapping[tuple[str, str], Sequence[Curve]]  # by task and preset, one curve per seed


def get_task_directory(output_directory: Path, task: str) -> Path:
    return output_directory / task.partition("/")[2]


def ensure_task_dataset(output_directory: Path, task: str) -> Path:
    if task in EXAMPLE_ONLY_TASKS:
        record_dataset = partial(collect, task, episodes=EXAMPLE_COUNT, examples_only=True)
    else:
        record_dataset = partial(collect, task, episodes=DEMO_COUNT)
    return ensure_dataset(get_task_directory(output_directory, task) / "data", record_dataset)


def list_experiments(tasks: Sequence[str], parts: Sequence[Part]) -> list[tuple[str, str]]:
    """Return the (task, preset) pairs that `parts` select."""
    baseline_tasks = [task for task in tasks if task in BASELINE_TASKS]
    experiments_by_part = {
        "rce": list(product(tasks, ["rce"])),
        "bc": list(product(tasks, ["bc"])),
        "baselines": list(product(baseline_tasks, BASELINE_PRESETS)),
        "examples": list(product(EXAMPLE_ONLY_TASKS, ["rce", *BASELINE_PRESETS])),
    }
    return [experiment for part in parts for experiment in experiments_by_part[part]]


def select_evaluation_steps(preset: str, requested_steps: Sequence[int]) -> list[int]:
    """Omit steps before the first update, as stopping there would shorten the run's random steps."""
    config = PRESETS[preset]
    if config.offline:
        return [config.steps]
    *intermediate_steps, final_step = requested_steps
    return [step for step in intermediate_steps if step > config.random_steps] + [final_step]


def plot_task(axes: Axes, task: str, results: CurvesByExperiment, rate_hz: float) -> dict[str, Line2D]:
    """Plot each preset's mean success rate over the seeds. Return the lines by preset."""
    lines = {}
    for index, (preset, marker) in enumerate(PLOT_MARKERS.items()):
        curves = results.get((task, preset))
        if not curves:
            continue
        kilosteps = [point["step"] / 1000 for point in curves[0]]
        mean_rates = [
            fmean(point["success_rate"] for point in points) for points in zip(*curves, strict=True)
        ]
        if PRESETS[preset].offline:
            lines[preset] = axes.axhline(mean_rates[-1], color=f"C{index}", linestyle="--")
        else:
            (lines[preset],) = axes.plot(kilosteps, mean_rates, f"C{index}{marker}-", zorder=6 - index)
    minutes_per_kilostep = 1000 / rate_hz / 60
    conversions = (partial(np.multiply, minutes_per_kilostep), partial(np.multiply, 1 / minutes_per_kilostep))
    axes.secondary_xaxis("top", conversions).set_xlabel(f"{task.partition('/')[2]}: robot minutes")
    axes.set(xlabel="thousands of steps", xlim=(0, None), ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return lines


def plot_results(results: CurvesByExperiment, rates_hz: Mapping[str, float], path: Path) -> None:
    """Save one subplot per task. `rates_hz` has the control rate of each task."""
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    row_count = math.ceil(len(rates_hz) / PLOT_COLUMN_COUNT)
    lines: dict[str, Line2D] = {}
    for index, (task, rate_hz) in enumerate(rates_hz.items()):
        axes = figure.add_subplot(row_count, PLOT_COLUMN_COUNT, index + 1)
        lines |= plot_task(axes, task, results, rate_hz)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(path, dpi=80)


def main(
    out: Path = Path("runs/tasks"),
    tasks: tuple[str, ...] = TASKS,
    parts: tuple[Part, ...] = ("rce", "bc", "baselines", "examples"),
    seeds: tuple[int, ...] = (0,),
    marks: tuple[int, ...] = (3000, 9000, PRESETS["rce"].steps),
    settings: tuple[str, ...] = (),
    jobs: int = 2,
) -> None:
    """Measure the exported policy's success at the last step of 100 new episodes, and plot DIR/tasks.png.

    Args:
        parts: `baselines` runs sqil and rce-paper on three of the tasks. `examples` runs those and rce on two
            drawer tasks with a fixed initial state, from 200 success examples and no demos.
        marks: The online steps to evaluate at.
        settings: Overrides for every run, in the format of `robot-rl train --set`.
        jobs: The number of concurrent runs, with one thread each.
    """
    overrides: dict[str, Any] = dict(parse_override(text, "--settings") for text in settings)
    run_suffix = f"-{zlib.crc32(repr(overrides).encode()):08x}" if overrides else ""
    experiments = list_experiments(tasks, parts)
    datasets = {task: ensure_task_dataset(out, task) for task, _ in experiments}
    trials = {}
    for task, preset in experiments:
        # With a fixed initial state, all episodes of a deterministic policy are identical.
        episode_count = 1 if task in EXAMPLE_ONLY_TASKS else EVALUATION_EPISODE_COUNT
        trials[task, preset] = [
            Trial(
                run_directory=get_task_directory(out, task) / f"{preset}{run_suffix}-{seed}",
                preset=preset,
                task=task,
                seed=seed,
                evaluation_steps=select_evaluation_steps(preset, marks),
                evaluation_episode_count=episode_count,
                datasets=[datasets[task]],
                settings=overrides,
            )
            for seed in seeds
        ]
    results = measure_curves(trials, jobs)
    rates_hz = {task: Dataset(path).spec.rate_hz for task, path in datasets.items()}
    plot_results(results, rates_hz, out / "tasks.png")

    rows = []
    success_rates: dict[str, dict[str, list[list[float]]]] = {task: {} for task in datasets}
    final_rce_rates = []
    for (task, preset), curves in results.items():
        rates_by_seed = [[point["success_rate"] for point in curve] for curve in curves]
        success_rates[task][preset] = rates_by_seed
        if preset == "rce" and task in tasks:
            final_rce_rates += [rates[-1] for rates in rates_by_seed]
        cells = [format_percentages(rates) for rates in zip(*rates_by_seed, strict=True)]
        padding = [""] * (len(marks) - len(cells))
        robot_minutes = 0.0 if PRESETS[preset].offline else marks[-1] / rates_hz[task] / 60
        rows.append((task, preset, *padding, *cells, robot_minutes, compute_mean_cpu_minutes(curves)))
    mean_rate = fmean(final_rce_rates) if final_rce_rates else None
    summary = {"marks": marks, "seeds": seeds, "mean": mean_rate, "success": success_rates}
    print_report(["task", "preset", *map(str, marks), "robot minutes", "CPU minutes"], rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
