"""`data info`, import, random-access throughput and size for 100 and 1,000 episodes, against other formats.

The episodes are copies of 20 scripted demos. The other formats are lossless exports of them.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import tyro

from benchmarks.peers.environment import ensure_environment, run_peer_program
from benchmarks.peers.timing import measure_sample_rate
from benchmarks.support.benchmark_datasets import replicate_episodes
from benchmarks.support.cli_process import measure_command
from benchmarks.support.reporting import print_report
from robot_datasets import Dataset
from robot_rl import TorchDataset, collect

EXPORT_FILE_NAMES = {"robomimic": "robomimic.hdf5", "lerobot": "lerobot"}
PEER_REQUIREMENTS = ("lerobot==0.4.4 h5py matplotlib", "--no-deps robomimic==0.3.0")


def get_size_megabytes(path: Path) -> float:
    """Return the size of a file, or the total size of a directory."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def measure_dataset(task: str, dataset: Path, peer_python: Path) -> dict[str, float]:
    """Measure `dataset`, and its exports, which are written beside it."""
    keys = [key.name for key in Dataset(dataset).spec.observations]
    results = {
        "info_seconds": min(measure_command("data", "info", dataset).seconds for _ in range(3)),
        "samples_per_second": measure_sample_rate(TorchDataset(dataset)),
        "recorded_megabytes": get_size_megabytes(dataset),
    }
    for name, file_name in EXPORT_FILE_NAMES.items():
        export_path = dataset.with_name(file_name)
        export_cost = measure_command("data", "export", dataset, "--out", export_path)
        import_cost = measure_command(
            "data", "import", export_path, "--out", dataset.with_name(f"from-{name}")
        )
        results |= {
            f"{name}_export_seconds": export_cost.seconds,
            f"{name}_import_seconds": import_cost.seconds,
            f"{name}_import_peak_megabytes": import_cost.megabytes,
            f"{name}_samples_per_second": run_peer_program(peer_python, "loaders", name, export_path, *keys),
            f"{name}_megabytes": get_size_megabytes(export_path),
        }
    start_time = perf_counter()
    collect(task, dataset, policy="random", episodes=5)
    results["seconds_to_add_5_episodes"] = perf_counter() - start_time
    results["imported_megabytes"] = get_size_megabytes(dataset.with_name("from-robomimic"))
    best_peer_rate = max(results[f"{name}_samples_per_second"] for name in EXPORT_FILE_NAMES)
    results["vs_fastest_loader"] = results["samples_per_second"] / best_peer_rate
    return results


def main(
    tasks: tuple[str, ...] = ("arm/push", "arm/push-pixels"),
    sizes: tuple[int, ...] = (100, 1000),
    peers: Path | None = None,
) -> None:
    """Compare dataset formats. The defaults require 12 GB of temporary disk space.

    Args:
        sizes: The dataset sizes, in episodes.
        peers: A Python interpreter with lerobot and robomimic. By default they are installed under .peers/.
    """
    peer_python = peers or ensure_environment("loaders", *PEER_REQUIREMENTS)
    results = {}
    for task in tasks:
        with TemporaryDirectory() as demo_directory:
            collect(task, demo_directory)
            for episode_count in sizes:
                with TemporaryDirectory() as directory:
                    dataset = Path(directory) / "data"
                    replicate_episodes(Path(demo_directory), dataset, episode_count)
                    results[f"{task} x {episode_count}"] = measure_dataset(task, dataset, peer_python)
    metric_names = next(iter(results.values()))
    rows = [(name, *(metrics[name] for metrics in results.values())) for name in metric_names]
    print_report(["", *results], rows, results)


if __name__ == "__main__":
    tyro.cli(main)
