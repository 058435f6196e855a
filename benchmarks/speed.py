"""The training and inference speed of robot_rl, SBX and Stable-Baselines3, measured in the same run.

All three run SAC with 32 inputs, 7 actions, two layers of 256, twin critics, batches of 256, a tuned entropy
weight and an actor update on every gradient step, including sampling. robot_rl runs the same Learner
iteration as `robot-rl train`. The measurements are interleaved, so a drift in the machine's speed affects all
three equally.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peers.environment import REPOSITORY_ROOT, ensure_environment, run_peer_program
from benchmarks.peers.sac import UPDATES_PER_CALL, NoiseEnv
from benchmarks.peers.timing import measure_call_rate
from benchmarks.support.reporting import print_report
from robot_datasets import Dataset, Episode, Mark
from robot_rl import OnnxPolicy, collect, export, train
from robot_rl.config_loading import apply_overrides
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Rollout
from robot_rl.envs.gymnasium_env import GymEnvironment
from robot_rl.learning.backend.device import limit_threads, select_device
from robot_rl.robot.config.robot_config import load_robot
from robot_rl.robot.safety.command_gate import CommandGate
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.training.config.presets import get_preset
from robot_rl.training.learner import Learner
from robot_rl.training.run.metrics import read_metrics

PEER_REQUIREMENTS = "sbx-rl==0.28.0 stable-baselines3==2.9.0 torch==2.13.0"


def create_noise_learner(preset_name: str, device: str, seed_count: int = 1, **settings: Any) -> Learner:
    """Create a learner whose replay buffer holds one episode of NoiseEnv, with random success labels."""
    env = GymEnvironment(NoiseEnv())
    rng = np.random.default_rng(0)
    rollout = Rollout(env, RandomPolicy(env.spec), rng)
    episode = Episode.from_steps(rollout.first_frame, list(rollout))
    frame_count = len(episode) + 1
    config = apply_overrides(get_preset(preset_name), {"device": device, **settings}, preset_name)
    learner = Learner(config, env.spec, range(seed_count), capacity=frame_count)
    learner.add_episode(replace(episode, marks=rng.choice([Mark.NO, Mark.YES], frame_count)))
    return learner


def measure_update_rate(preset_name: str, device: str, seed_count: int = 1, **settings: Any) -> float:
    """Return gradient steps per second, summed over the seeds."""
    learner = create_noise_learner(preset_name, device, seed_count, **settings)
    synchronize = torch.cuda.synchronize if device == "cuda" else None
    with limit_threads(learner.config.threads):
        iteration_rate = measure_call_rate(learner.run_iteration, synchronize)
    return seed_count * learner.config.updates_per_step * iteration_rate


def _disable_onednn() -> AbstractContextManager[Any]:
    return patch("robot_rl.networks.onednn_mlp.should_use_onednn", lambda *_: False)


def measure_matmul_bound() -> float:
    """Return the gradient steps per second if two cores ran only their matmuls, at large-matrix speed."""
    learner = create_noise_learner("sac", "cpu")
    with FlopCounterMode(display=False) as flop_counter, _disable_onednn():
        learner.run_iteration()
    size = 1024
    matrix = torch.ones(size, size)
    onednn_linear = torch.ops.mkldnn._linear_pointwise
    backends = (lambda: matrix @ matrix, lambda: onednn_linear(matrix, matrix, None, "none", [], ""))
    with limit_threads(2):
        peak_flops = 2 * size**3 * max(map(measure_call_rate, backends))
    return peak_flops / flop_counter.get_total_flops()


def measure_training_rate(
    directory: Path, device: str, preset_name: str, task: str, step_count: int, **options: Any
) -> float:
    """Return environment steps per second and seed, once updates have started.

    This includes the simulator, any fitting of a dynamics model, and logging.
    """
    with TemporaryDirectory(dir=directory) as output_directory:
        result_path = train(
            preset_name, output_directory, task=task, steps=step_count, device=device, **options
        )
        run_directory = result_path.parent if result_path.is_file() else result_path / "seed-0"
        records = [record for record in read_metrics(run_directory) if "seconds" in record and record["step"]]
    return (records[-1]["step"] - records[0]["step"]) / (records[-1]["seconds"] - records[0]["seconds"])


def measure_training_loops(directory: Path, device: str) -> dict[str, float]:
    """Return the environment steps per second of several complete training runs."""
    scale = 10 if device == "cuda" else 1
    measure_rate = partial(measure_training_rate, directory, device)
    skip_cloning = {"head_start": 1, "chunks.cloning_steps": 1}
    lift_options = {"data": collect("arm/lift", directory / "lift"), "settings": skip_cloning}
    pixel_options = {
        "data": collect("arm/push-pixels", directory / "pixels", episodes=5),
        "settings": skip_cloning,
    }
    sac_settings = {"random_steps": 100}
    overlap_settings = {"random_steps": 100, "overlap": True, "threads": 1}
    return {
        "rce on arm/lift": measure_rate("rce", "arm/lift", 800 * scale, **lift_options),
        "rce on arm/lift, each of 8 seeds": measure_rate(
            "rce", "arm/lift", 500 * scale, seeds=8, **lift_options
        ),
        "rce on arm/push-pixels": measure_rate("rce", "arm/push-pixels", 399 * scale, **pixel_options),
        "sac on robosuite/Lift": measure_rate("sac", "robosuite/Lift", 1000, settings=sac_settings),
        "sac on robosuite/Lift, with overlap": measure_rate(
            "sac", "robosuite/Lift", 1000, settings=overlap_settings
        ),
        "mbpo on Hopper": measure_rate("mbpo", "gym/Hopper-v5", 5000 + 600 * scale),
    }


def measure_deployment(directory: Path) -> dict[str, float]:
    """Time the export of an `rce` policy for arm/push, and one control step.

    The step runs the policy and its success classifier, then applies the safety node's limits to the action.
    """
    dataset = collect("arm/push", directory / "push", episodes=1)
    run_directory = train(
        "rce", directory / "run", task="arm/push", data=dataset, steps=2, device="cpu"
    ).parent
    start_time = perf_counter()
    policy = OnnxPolicy(export(run_directory, directory / "policy.onnx"))
    export_seconds = perf_counter() - start_time

    (episode,) = Dataset(dataset).episodes()
    observations = cycle(
        [{name: values[index] for name, values in episode.observations.items()} for index in range(100)]
    )
    gate = CommandGate(load_robot(REPOSITORY_ROOT / "launch/robots/rehearsal.yaml"))
    gate.reset_to_pose(ArmPose(np.array([0.4, 0, 0.1]), np.eye(4)[0]))
    directions = cycle([1, 1, -1, -1])  # keeps the setpoint moving, and inside the workspace
    velocity = np.zeros(6)

    def run_control_step() -> None:
        velocity[:3] = next(directions) * policy(next(observations))[:3] / gate.interval
        gate.step(velocity, max(gate.earliest_time, 0.0))

    return {"export_seconds": export_seconds, "step_microseconds": 1e6 / measure_call_rate(run_control_step)}


def measure_against_peers(directory: Path, device: str, peer_python: Path) -> dict[str, float]:
    """Measure once each quantity that is compared with a peer library."""
    sbx_results = run_peer_program(peer_python, "sac", "sbx", device)
    sb3_results = run_peer_program(peer_python, "sac", "sb3", device)
    results = {
        "sb3_predict_microseconds": sb3_results["MultiInputPolicy"],
        "sb3_flat_predict_microseconds": sb3_results["MlpPolicy"],
    }
    for count in UPDATES_PER_CALL:
        results[f"sbx_{count}"] = sbx_results["updates"][str(count)]
        results[f"sb3_{count}"] = sb3_results["updates"][str(count)]
        results[f"sac_{count}"] = measure_update_rate("sac", device, updates_per_step=count)
    results |= measure_deployment(directory)
    if device == "cpu":
        results["product_limit"] = measure_matmul_bound()
    return results


def measure_variants(device: str) -> dict[str, float]:
    """Return the gradient steps per second of configurations that have no counterpart in a peer."""
    rates = {
        "rce": measure_update_rate("rce", device),
        "sac_8_seeds_in_total": measure_update_rate("sac", device, seed_count=8),
    }
    if device == "cpu":
        rates["sac_with_bfloat16"] = measure_update_rate("sac", device, bfloat16=True)
        with _disable_onednn():
            rates["sac_without_onednn"] = measure_update_rate("sac", device)
    else:
        rates["sac_with_no_graph"] = measure_update_rate("sac", device, graph=False)
    return rates


def compute_ratios(results: dict[str, float]) -> dict[str, float]:
    def compute_min_speedup(peer: str) -> float:
        return min(results[f"sac_{count}"] / results[f"{peer}_{count}"] for count in UPDATES_PER_CALL)

    ratios = {
        "vs_sbx": compute_min_speedup("sbx"),
        "vs_sb3": compute_min_speedup("sb3"),
        "step_vs_sb3": results["sb3_predict_microseconds"] / results["step_microseconds"],
        "time_of_8_seeds_vs_1": 8 * results["sac_1"] / results["sac_8_seeds_in_total"],
    }
    if "product_limit" in results:
        ratios["share_of_product_limit"] = results["sac_20"] / results["product_limit"]
    return ratios


def main(device: str = "auto", peers: Path | None = None, turns: int = 3, whole_runs: bool = True) -> None:
    """Each quantity that is compared with a peer library is the median of several repetitions.

    Args:
        peers: A Python interpreter with sbx-rl. By default it is installed under .peers/.
        turns: The number of repetitions.
        whole_runs: Also time several complete training runs.
    """
    device = select_device(device).type
    requirements = PEER_REQUIREMENTS + (" jax[cuda12]" if device == "cuda" else "")
    peer_python = peers or ensure_environment(f"sac-{device}", requirements)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        repetitions = [
            measure_against_peers(directory / str(index), device, peer_python) for index in range(turns)
        ]
        results = {name: median(repetition[name] for repetition in repetitions) for name in repetitions[0]}
        results |= measure_variants(device)
        step_rates = measure_training_loops(directory, device) if whole_runs else {}

    ratios = compute_ratios(results)
    hardware = torch.cuda.get_device_name() if device == "cuda" else "cpu"
    step_rate_rows = [(f"steps per second: {name}", rate) for name, rate in step_rates.items()]
    rows = [*results.items(), *step_rate_rows, *ratios.items()]
    summary = {"device": hardware, **ratios, **results, "steps_per_second": step_rates}
    print_report([hardware, "updates per second, unless named"], rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
