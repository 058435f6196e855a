"""Online training through train.launch.py, with both roles on this machine and a real-time simulator."""

import re
import subprocess
import sys
from pathlib import Path
from time import monotonic

import tyro

from benchmarks.support.cli_process import build_launch_command
from benchmarks.support.network_namespace import isolate_ros
from benchmarks.support.reporting import print_report
from robot_datasets import Dataset
from robot_rl import collect, evaluate
from robot_rl.training.run.metrics import read_metrics


def compute_learner_lag(run_directory: Path) -> float:
    """Return how many of the received steps the learner had not trained on when the last episode arrived."""
    records = read_metrics(run_directory)
    last_episode_index = max(index for index, record in enumerate(records) if "episode" in record)
    trained_steps = [record["step"] for record in records[:last_episode_index] if "seconds" in record]
    return records[last_episode_index]["step"] - max(trained_steps, default=0)


def main(
    out: Path,
    task: str = "arm/lift",
    preset: str = "rce",
    demos: int = 20,
    steps: int = 6000,
    seed: int = 0,
    settings: tuple[str, ...] = (),
) -> None:
    """Evaluate the exported policy on 100 new episodes, and count the robot's lost ticks.

    Args:
        out: A new output directory.
        demos: The number of scripted demos, which may be 0.
        settings: Overrides in the format of `robot-rl train --set`. With updates_per_step=20, a learner on 2
            cores is slower than the robot.
    """
    run_directory = out / "run"
    launch_arguments = {
        "sim": task,
        "data": collect(task, out / "demos", episodes=demos) if demos else "",
        "out": run_directory,
        "preset": preset,
        "steps": steps,
        "seed": seed,
        "settings": " ".join(settings),
    }
    start_time = monotonic()
    with isolate_ros():
        launcher = subprocess.run(
            build_launch_command("train", launch_arguments), stderr=subprocess.PIPE, text=True
        )
    if launcher.returncode:
        sys.exit(launcher.stderr)
    elapsed_minutes = (monotonic() - start_time) / 60
    online_data = Dataset(run_directory / "practice").info()
    evaluation = evaluate(run_directory / "policy.onnx", task)
    results = {
        "success_rate": evaluation.success_rate,
        "mean_return": evaluation.mean_return,
        "robot_minutes": online_data.transitions / online_data.spec.rate_hz / 60,
        "minutes": elapsed_minutes,
        # Read from the final log line, because a subscriber to `status` would add load to the measurement.
        "lost_ticks": int(re.findall(r"Lost ticks: (\d+)", launcher.stderr)[0]),
        "ticks": online_data.transitions,
        "interrupted_episodes": online_data.interrupted,
        "steps_behind_at_the_end": compute_learner_lag(run_directory),
    }
    print_report([task, preset], list(results.items()), results)


if __name__ == "__main__":
    tyro.cli(main)
