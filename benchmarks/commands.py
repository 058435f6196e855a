"""The duration and peak memory of every command as a separate process, on a small and a large dataset.

The small dataset has 20 episodes of arm/push, and the large one 2,000. The runs are trained on those.
"""

import os
from dataclasses import asdict, astuple
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro

from benchmarks.support.benchmark_datasets import replicate_episodes
from benchmarks.support.cli_process import ProcessCost, measure_command
from benchmarks.support.network_namespace import isolate_network
from benchmarks.support.reporting import print_report

EPISODE_COUNTS = {"small": 20, "large": 2000}
SWEEP_YAML = "{presets: bc, tasks: arm/push, data: data, steps: 100, seeds: [0, 1], episodes: 5}"
COMMANDS = {
    "collect": "collect arm/push --out more --episodes {rollout_count}",
    "data info": "data info data",
    "data check": "data check data",
    "data mark": "data mark data 3 --frames 90:",
    "data drop": "data drop data 3",
    "data undo": "data undo data",
    "data merge": "data merge data --out merged",
    "data export": "data export data --out out.hdf5",
    "data import": "data import out.hdf5 --out imported",
    "train": "train rce-offline --data data --task arm/push --out run --steps 100",
    "resume": "resume run --steps 200",
    "export": "export run --out policy.onnx",
    "eval": "eval policy.onnx --task arm/push --episodes {rollout_count}",
    "report": "report run --out report.html",
    "train successor": "train successor --data data --out library --steps 100",
    "retarget": "retarget library --data data --out new.onnx",
    "sweep": "sweep sweep.yaml --out sweep",
}


def measure_commands(episode_count: int) -> dict[str, ProcessCost]:
    """Run COMMANDS in the working directory, on a new dataset of `episode_count` episodes."""
    measure_command("collect", "arm/push", "--out", "demos")
    replicate_episodes(Path("demos"), Path("data"), episode_count)
    Path("sweep.yaml").write_text(SWEEP_YAML)
    costs = {}
    with isolate_network() as is_isolated:
        for name, template in COMMANDS.items():
            if name == "sweep" and not is_isolated:
                continue  # Ray opens ports, so it only runs in a separate network namespace
            arguments = template.format(rollout_count=episode_count // 10).split()
            costs[name] = measure_command(*arguments)
    return costs


def main() -> None:
    """Measure every command on both datasets."""
    costs = {}
    summary = {}
    for size, episode_count in EPISODE_COUNTS.items():
        with TemporaryDirectory() as directory:
            os.chdir(directory)
            costs[size] = measure_commands(episode_count)
            os.chdir("/")
        summary[size] = {name: asdict(cost) for name, cost in costs[size].items()}
    rows = [(name, *astuple(cost), *astuple(costs["large"][name])) for name, cost in costs["small"].items()]
    print_report(["", "small: seconds", "MB", "large: seconds", "MB"], rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
