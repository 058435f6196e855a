"""Control steps per second for each task family, under the scripted policy and including resets."""

from time import perf_counter

import tyro

from benchmarks.support.reporting import print_report
from robot_rl import open_task
from robot_rl.control.rollout import Rollout, SeedStream, create_episode_rng
from robot_rl.envs.factory import create_scripted_policy

TASKS = (
    "arm/reach",
    "arm/push",
    "arm/lift",
    "arm/drawer",
    "arm/lift-pixels",
    "robosuite/Lift",
    "metaworld/push-v3",
)
MEASUREMENT_SECONDS = 2


def measure_step_rate(task: str) -> float:
    with open_task(task) as env:
        policy = create_scripted_policy(env, task)
        # A warm-up episode, because robosuite JIT-compiles its controller on the first step.
        list(Rollout(env, policy, create_episode_rng(SeedStream.COLLECTION, 0)))
        step_count = 0
        start_time = perf_counter()
        while perf_counter() - start_time < MEASUREMENT_SECONDS:
            rng = create_episode_rng(SeedStream.COLLECTION, 0, step_count)
            step_count += len(list(Rollout(env, policy, rng)))
        return step_count / (perf_counter() - start_time)


def main() -> None:
    """Measure each task for two seconds."""
    step_rates = {task: measure_step_rate(task) for task in TASKS}
    print_report(["task", "steps/s"], list(step_rates.items()), step_rates)


if __name__ == "__main__":
    tyro.cli(main)
