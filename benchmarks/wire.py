"""The throughput of episode uploads between two network namespaces, with and without packet loss.

It requires root. A Python thread forwards the packets, and shares the cores with both endpoints.
"""

import json
import time
from contextlib import closing, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import tyro

from benchmarks.support.camera_dataset import CAMERA_SPEC, record_noise_episodes
from benchmarks.support.reporting import print_report
from benchmarks.support.two_host_network import TwoHostNetwork
from robot_rl.robot.ipc.upload_manifest import MANIFEST_NAME
from robot_rl.robot.sync.actor_endpoint import ActorEndpoint
from robot_rl.robot.sync.learner_endpoint import RECEIVED_DIRECTORY_NAME, LearnerEndpoint
from robot_rl.robot.sync.packets import LearnerProgress
from ros_nodes.transport.polling_node import PollingNode, ShutdownRequested
from ros_nodes.transport.sync_topics import POLL_SECONDS, open_transfer_session


def run_endpoint(role: Literal["robot", "workstation"], directory: Path) -> None:
    """Run one end of the transfer until the process is terminated."""
    endpoint: ActorEndpoint | LearnerEndpoint
    if role == "workstation":
        endpoint = LearnerEndpoint(directory, CAMERA_SPEC)
        endpoint.progress = LearnerProgress(total_steps=1, received_steps=0, trained_steps=0)
    else:
        endpoint = ActorEndpoint(directory, CAMERA_SPEC)
    with closing(PollingNode(role)) as node, suppress(ShutdownRequested):
        session = open_transfer_session(node, "/transfer_benchmark", endpoint, role)
        while True:
            session.run_timers()
            node.spin(POLL_SECONDS)


def measure_throughput(network: TwoHostNetwork, episode_count: int) -> float:
    """Return MB per second from the arrival of the first episode to the last, which excludes discovery."""
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        record_noise_episodes(directory, episode_count, np.random.default_rng(0))
        (directory / MANIFEST_NAME).write_text(json.dumps([path.name for path in directory.glob("*.h5")]))
        received_directory = directory / RECEIVED_DIRECTORY_NAME
        received_directory.mkdir()

        processes = []
        for role in ("robot", "workstation"):
            with network.enter_host(role):
                process = get_context("spawn").Process(target=run_endpoint, args=(role, directory))
                process.start()
            processes.append(process)
        while True:
            received_paths = sorted(received_directory.glob("*.h5"))
            if len(received_paths) >= episode_count or not all(process.is_alive() for process in processes):
                break
            time.sleep(0.2)
        for process in processes:
            process.terminate()
            process.join()

        first_stat, *later_stats = (path.stat() for path in received_paths)
        megabytes = sum(stat.st_size for stat in later_stats) / 1e6
        return megabytes / (later_stats[-1].st_mtime - first_stat.st_mtime)


def main(losses: tuple[float, ...] = (0, 0.01, 0.1), episodes: int = 3) -> None:
    """Each episode has 100 steps of two 128 px cameras, which is 10 MB.

    Args:
        losses: The packet loss probabilities to measure.
    """
    throughputs = {}
    for loss_probability in losses:
        with closing(TwoHostNetwork()) as network:
            network.loss_probability = loss_probability
            throughputs[f"{loss_probability:.0%}"] = measure_throughput(network, episodes)
    summary = {"megabytes_a_second": throughputs}
    print_report(["packet loss", "MB per second"], list(throughputs.items()), summary)


if __name__ == "__main__":
    tyro.cli(main)
