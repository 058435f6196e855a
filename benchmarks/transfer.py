"""Zero-shot transfer on the built-in arm: `retarget` after `successor`, and `c-learning`.

For GPI and for `position_goal_success`, the policies observe only the end effector, not the goal's marker.
"""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import tyro

from benchmarks.support.cli_process import measure_command
from benchmarks.support.reporting import print_report
from robot_rl import OnnxPolicy, collect, evaluate, open_task, train
from robot_rl.control.rollout import Rollout, SeedStream, create_episode_rng
from robot_rl.envs.arm import tasks
from robot_rl.objectives.successor_features import SuccessorFeaturesObjective
from robot_rl.training.export.onnx_export import load_learner_for_export, write_policy

END_EFFECTOR_ONLY_SETTINGS = {"objective.keys": ["hand_pos"], "policy_keys": ["hand_pos", "gripper"]}
PUSH_SETTINGS = {"steps": 30_000, "update.discount": 0.95}
TARGET_COUNT = 10
EPISODES_PER_TARGET = 10
DEMOS_PER_TARGET = 3


class FixedGoalReachTask(tasks.ReachTask):
    """arm/reach with the same goal in every episode, which `goal_seed` determines."""

    def __init__(self, goal_seed: list[int]) -> None:
        self._goal_seed = goal_seed

    def reset_objects(self, data: Any, rng: np.random.Generator) -> None:
        super().reset_objects(data, np.random.default_rng(self._goal_seed))


def measure_success_rate(policy_path: Path, task: str, **options: Any) -> float:
    return evaluate(policy_path, task, **options).success_rate or 0.0


def export_base_policies(run_directory: Path) -> list[Path]:
    """Export each base policy of a `successor` run. The first is the idle policy, which the run exported."""
    learner = load_learner_for_export(run_directory, run_directory / "base.onnx", overwrite=True)
    network = learner.build_policy(0)
    assert network.conditioning
    assert isinstance(learner.conditioned_objective, SuccessorFeaturesObjective)
    network.action_selector = None
    paths = [run_directory / "policy.onnx"]
    for index, skill_code in enumerate(learner.conditioned_objective.codes[1:]):
        network.conditioning.default_condition = skill_code
        path = run_directory / f"base-{index}.onnx"
        write_policy(learner, path, net=network)
        paths.append(path)
    return paths


def measure_gpi(directory: Path, seed: int) -> dict[str, float]:
    """Compare GPI with the best base policy, which is selected for each target in hindsight."""
    run_directory = directory / "successor"
    train("successor", run_directory, task="arm/reach", seed=seed, settings=END_EFFECTOR_ONLY_SETTINGS)
    base_policy_paths = export_base_policies(run_directory)
    gpi_rates = []
    best_base_rates = []
    durations = []
    for target_index in range(TARGET_COUNT):
        with patch.dict(tasks.TASKS, point=FixedGoalReachTask([seed, target_index])):
            dataset = collect("arm/point", directory / f"target-{target_index}", episodes=DEMOS_PER_TARGET)
            policy_path = run_directory / f"{target_index}.onnx"
            cost = measure_command("retarget", run_directory, "--data", dataset, "--out", policy_path)
            gpi_rate, *base_rates = (
                measure_success_rate(path, "arm/point", episodes=EPISODES_PER_TARGET, seed=target_index)
                for path in (policy_path, *base_policy_paths)
            )
        gpi_rates.append(gpi_rate)
        best_base_rates.append(max(base_rates))
        durations.append(cost.seconds)
    return {
        "gpi_success": fmean(gpi_rates),
        "best_base_success": fmean(best_base_rates),
        "retarget_seconds": max(durations),
    }


def measure_reach_goals(directory: Path, seed: int) -> dict[str, float]:
    """Train with no dataset. The goal is one success example, and the marker moves in each episode."""
    policy_path = train("c-learning", directory / "reach", task="arm/reach", seed=seed)
    example = collect("arm/reach", directory / "example", episodes=1, seed=seed, examples_only=True)
    return {"goal_success": measure_success_rate(policy_path, "arm/reach", goal=example)}


def measure_position_goals(directory: Path, seed: int) -> dict[str, float]:
    """Set the marker's position as the goal of the end effector, at the start of each episode."""
    policy_path = train(
        "c-learning", directory / "position", task="arm/reach", seed=seed, settings=END_EFFECTOR_ONLY_SETTINGS
    )
    policy = OnnxPolicy(policy_path)
    successes = []
    with open_task("arm/reach") as env:
        for index in range(100):
            rollout = Rollout(env, policy, create_episode_rng(SeedStream.EVALUATION, 0, index))
            policy.set_goal({"hand_pos": rollout.first_frame.observation["goal_pos"]})
            list(rollout)
            successes.append(bool(rollout.success))
    return {"position_goal_success": fmean(successes)}


def measure_push_goals(directory: Path, seed: int) -> dict[str, float]:
    demos = collect("arm/push", directory / "demos", seed=seed)
    policy_path = train(
        "c-learning", directory / "push", task="arm/push", data=demos, seed=seed, settings=PUSH_SETTINGS
    )
    return {"push_goal_success": measure_success_rate(policy_path, "arm/push", goal=demos)}


PARTS = {
    "gpi": measure_gpi,
    "reach": measure_reach_goals,
    "positions": measure_position_goals,
    "push": measure_push_goals,
}


def main(seeds: tuple[int, ...] = (0,), parts: tuple[str, ...] = tuple(PARTS)) -> None:
    """Run the selected parts with each seed, and print the results and their means."""
    results: dict[str, list[float]] = {}
    for seed in seeds:
        with TemporaryDirectory() as directory:
            for part in parts:
                for name, value in PARTS[part](Path(directory), seed).items():
                    results.setdefault(name, []).append(value)
    means = {name: fmean(values) for name, values in results.items()}
    rows = [(name, *values, means[name]) for name, values in results.items()]
    print_report(["", *(f"seed {seed}" for seed in seeds), "mean"], rows, means | {"by_seed": results})


if __name__ == "__main__":
    tyro.cli(main)
