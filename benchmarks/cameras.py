"""The latency of a camera policy on one core, and the memory of training as an image dataset grows."""

import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import tyro

from benchmarks.support.camera_dataset import (
    CAMERA_SPEC,
    EPISODE_STEPS,
    record_noise_episodes,
    sample_observation,
)
from benchmarks.support.cli_process import ProcessCost
from benchmarks.support.reporting import print_report
from robot_rl import OnnxPolicy

INFERENCE_COUNT = 3000
TRAINING_STEPS = 300
POLICY_VARIANTS = {
    "no cameras": "policy_keys=[joints]",
    "history 3": "cameras.history=3",
    "resnet18": "cameras.encoder=resnet18",
}
MEMORY_LIMITED_CLI_SCRIPT = """
import resource, sys
from robot_rl.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


def measure_training(
    dataset: Path, run_directory: Path, memory_limit_bytes: int, step_count: int, *settings: str
) -> ProcessCost:
    """Train in a subprocess. The reported memory is the peak over all training runs so far."""
    command: list[object] = [sys.executable, "-c", MEMORY_LIMITED_CLI_SCRIPT, memory_limit_bytes]
    command += ["train", "rce-offline", "--data", dataset, "--out", run_directory]
    command += ["--steps", step_count, "--device", "cpu"]
    if settings:
        command += ["--set", *settings]
    start_time = perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return ProcessCost(perf_counter() - start_time, peak_kilobytes * 1024 / 1e6)


def measure_latency(policy_path: Path, rng: np.random.Generator) -> list[float]:
    """Return the median and the 99th percentile of the milliseconds from an observation to a new chunk."""
    policy = OnnxPolicy(policy_path)
    observations = [sample_observation(rng) for _ in range(50)]
    durations = []
    for index in range(INFERENCE_COUNT):
        policy.discard_chunk()
        start_time = perf_counter()
        policy(observations[index % len(observations)], rng)
        durations.append(perf_counter() - start_time)
    return (1000 * np.percentile(durations, [50, 99])).tolist()


def main(episodes: tuple[int, ...] = (20, 200), cap_gb: float = 4, scratch: Path | None = None) -> None:
    """Measure the cost of two 128 px cameras. The images are noise, so nothing is learned.

    Args:
        episodes: The dataset sizes, in ascending order. Each episode has 100 steps.
        cap_gb: The memory limit of training, which fails if it allocates more.
        scratch: A directory with space for two copies of the images, 20 MB per episode in total.
    """
    rng = np.random.default_rng(0)
    memory_limit_bytes = int(cap_gb * 1e9)
    training_results = []
    with TemporaryDirectory(dir=scratch) as directory_name:
        directory = Path(directory_name)
        dataset = directory / "data"
        for previous_count, count in zip((0, *episodes), episodes, strict=False):
            record_noise_episodes(dataset, count - previous_count, rng)
            cost = measure_training(dataset, directory / f"run{count}", memory_limit_bytes, TRAINING_STEPS)
            frames_mb = count * (EPISODE_STEPS + 1) * CAMERA_SPEC.frame_bytes / 1e6
            training_results.append(
                {
                    "episodes": count,
                    "frames_mb": frames_mb,
                    "peak_mb": cost.megabytes,
                    "seconds": cost.seconds,
                }
            )

        small_dataset = directory / "short"
        record_noise_episodes(small_dataset, 2, rng)
        run_directories = {"small": directory / f"run{episodes[0]}"}
        for name, setting in POLICY_VARIANTS.items():
            run_directories[name] = directory / name
            measure_training(small_dataset, run_directories[name], memory_limit_bytes, 5, setting)
        latencies = {name: measure_latency(run / "policy.onnx", rng) for name, run in run_directories.items()}

    rows: list[list[object]] = []
    for name, percentiles in latencies.items():
        rows.append([f"policy, {name}: median and p99 ms", *percentiles, ""])
    for result in training_results:
        label = f"training on {result['episodes']} episodes: MB of frames, peak MB, seconds"
        rows.append([label, result["frames_mb"], result["peak_mb"], result["seconds"]])
    summary = {"latency_ms": latencies, "training": training_results, "cap_gb": cap_gb}
    print_report(["two 128 px cameras", "", "", ""], rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
