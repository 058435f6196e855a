"""`rce-offline` against `bc`, on 10 scripted demos and 200 unlabelled episodes.

150 of those episodes come from the `bc` policy trained on the demos, and 50 are random. Each result is saved
in the output directory when it is measured, and the same command resumes from there.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import tyro

from benchmarks.learning import train_and_evaluate
from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.reporting import format_percentages, print_report
from robot_rl import collect

DEMO_COUNT = 10
BC_EPISODE_COUNT = 150
RANDOM_EPISODE_COUNT = 50


def main(
    out: Path,
    task: str = "arm/push",
    seeds: tuple[int, ...] = (0, 1, 2),
    rows: tuple[str, ...] = ("bc-demos", "bc-all", "rce-offline-demos", "rce-offline-all"),
    practice: tuple[int, ...] = (),
) -> None:
    """Train each preset on the demos alone, and on all the episodes.

    Args:
        rows: The combinations of preset and data to run.
        practice: Also fine-tune `rce-offline-all` online with `rce`, once for each of these step counts.
    """
    demo_dataset = out / "demos"
    unlabelled_dataset = out / "unmarked"
    datasets = {"demos": [str(demo_dataset)], "all": [str(demo_dataset), str(unlabelled_dataset)]}

    def measure_success_rate(name: str, seed: int, arguments: list[str]) -> float:
        result = train_and_evaluate(out / f"{name}-{seed}", task, [*arguments, "--seed", str(seed)])
        return result["success_rate"]

    def run_offline_trial(name: str, seed: int) -> float:
        preset, _, data_name = name.rpartition("-")
        return measure_success_rate(name, seed, [preset, "--data", *datasets[data_name]])

    def run_fine_tuning_trial(name: str, seed: int, step_count: int) -> float:
        start_run = out / f"rce-offline-all-{seed}"
        arguments = ["rce", "--task", task, "--steps", str(step_count), "--start", str(start_run)]
        return measure_success_rate(name, seed, arguments)

    def record_unlabelled_episodes(directory: Path) -> None:
        run_offline_trial("bc-demos", 0)
        collect(task, directory, policy=out / "bc-demos-0" / "policy.onnx", episodes=BC_EPISODE_COUNT)
        collect(task, directory, policy="random", episodes=RANDOM_EPISODE_COUNT)

    ensure_dataset(demo_dataset, partial(collect, task, episodes=DEMO_COUNT))
    ensure_dataset(unlabelled_dataset, record_unlabelled_episodes)
    success_rates = {name: [run_offline_trial(name, seed) for seed in seeds] for name in rows}
    for step_count in practice:
        name = f"then-rce-{step_count}"
        success_rates[name] = [run_fine_tuning_trial(name, seed, step_count) for seed in seeds]
    table = [
        (name, format_percentages(rates), f"{fmean(rates):.0%}") for name, rates in success_rates.items()
    ]
    print_report([task, "success", "mean"], table, {"task": task, "success": success_rates})


if __name__ == "__main__":
    tyro.cli(main)
