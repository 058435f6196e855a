"""Online training with and without interventions by a scripted operator.

It runs in one process, with the defaults of train.launch.py. The scripted operator gives no success labels.
"""

import json
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import tyro

from benchmarks.support.benchmark_datasets import ensure_dataset
from benchmarks.support.reporting import format_percentages, print_report
from robot_datasets import Controller, Dataset, Observation
from robot_rl import collect, evaluate
from robot_rl.control.rollout import Policy
from robot_rl.envs.factory import open_task
from robot_rl.envs.manipulation_env import ManipulationEnv
from robot_rl.envs.scripted_policy import ScriptedPolicy
from robot_rl.training import api
from robot_rl.training.collection.sim_collector import SimCollector
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import TrainingProgress, load_checkpoint

DEVIATION_THRESHOLD = 0.5  # between the policy's and the script's translation, as a fraction of the bound
MAX_DEVIATING_STEPS = 3  # consecutive
INTERVENTION_STEPS = 10


class ScriptedInterventionPolicy:
    """Runs the scripted policy for INTERVENTION_STEPS whenever `policy` persistently deviates from it."""

    def __init__(self, policy: Policy, env: ManipulationEnv) -> None:
        self.controller = policy.controller
        self._policy = policy
        self._scripted_policy = ScriptedPolicy(env)
        self._env = env
        self._deviating_step_count = 0
        self._remaining_intervention_steps = 0

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        action = self._policy(observation, rng)
        self._deviating_step_count = self._deviating_step_count + 1 if self._is_deviating(action) else 0
        if not self._remaining_intervention_steps and self._deviating_step_count > MAX_DEVIATING_STEPS:
            self._remaining_intervention_steps = INTERVENTION_STEPS
        if not self._remaining_intervention_steps:
            self.controller = self._policy.controller
            return action
        self.controller = Controller.OPERATOR
        self._deviating_step_count = 0
        self._remaining_intervention_steps -= 1
        return self._scripted_policy(observation, rng)

    def _is_deviating(self, action: np.ndarray) -> bool:
        bound = self._env.spec.high[:3]
        scripted_translation, _ = self._env.scene.compute_scripted_action()
        deviation = action[:3] / bound - (scripted_translation / bound).clip(-1, 1)
        return bool(np.linalg.norm(deviation) > DEVIATION_THRESHOLD)


class ScriptedInterventionCollector(SimCollector):
    """Collects online episodes with scripted interventions."""

    def build_policy(self, learner: Learner, progress: TrainingProgress) -> Policy:
        assert isinstance(self.env, ManipulationEnv)
        return ScriptedInterventionPolicy(super().build_policy(learner, progress), self.env)


def train_and_evaluate(
    run_directory: Path, task: str, dataset: Path, seed: int, step_count: int, has_interventions: bool
) -> dict[str, float]:
    """Return the success rate and the number of intervention steps after `step_count` steps. It is cached."""
    result_path = run_directory.with_name(f"{run_directory.name}-{step_count}.json")
    if not result_path.exists():
        with open_task(task) as env:
            collector = ScriptedInterventionCollector(env) if has_interventions else SimCollector(env)
            if run_directory.exists():
                api.resume_runs([load_checkpoint(run_directory)], step_count, None, [collector], Event())
            else:
                overrides = {
                    "robot": "sim",
                    "task": task,
                    "data": [str(dataset)],
                    "seed": seed,
                    "steps": step_count,
                }
                api.start_runs("rce", [run_directory], overrides, [collector], Event())
        # Intervention steps are added to the replay buffer's demo pool.
        demo_step_count = int(load_checkpoint(run_directory).arrays["replay.demo_pool.count"].item())
        result = {
            "success": evaluate(run_directory / api.POLICY_FILENAME, task).success_rate,
            "taken_over": demo_step_count - Dataset(dataset).info().transitions,
        }
        result_path.write_text(json.dumps(result))
    return json.loads(result_path.read_text())


def main(
    out: Path,
    task: str = "arm/push",
    demos: int = 20,
    marks: tuple[int, ...] = (1200, 2400, 4800),
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """Evaluate the exported policy on 100 new episodes, without interventions.

    Args:
        marks: The online steps to evaluate at. Intervention steps are included in the count.
    """
    dataset = ensure_dataset(out / "demos", partial(collect, task, episodes=demos))
    rows = []
    results: dict[str, list[list[dict[str, float]]]] = {}
    for name, has_interventions in (("alone", False), ("helped", True)):
        results[name] = []
        for step_count in marks:
            points = [
                train_and_evaluate(out / f"{name}-{seed}", task, dataset, seed, step_count, has_interventions)
                for seed in seeds
            ]
            results[name].append(points)
            success_cell = format_percentages(point["success"] for point in points)
            intervention_cell = format_percentages(point["taken_over"] / step_count for point in points)
            rows.append((f"{name}, {step_count} steps", success_cell, intervention_cell))
    print_report([task, "success", "intervention steps"], rows, {"task": task, "marks": marks, **results})


if __name__ == "__main__":
    tyro.cli(main)
