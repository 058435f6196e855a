"""The latency from publishing a JointState to receiving its command, through the policy and safety nodes."""

import subprocess
import time

import numpy as np
import tyro

from benchmarks.support.latency_rig import LatencyRig, open_rig
from benchmarks.support.reporting import print_report


def publish_until_exit(rig: LatencyRig, launcher: subprocess.Popen, rate_hz: float) -> list[float]:
    """Publish joint states until `launcher` exits. Return the times of those that are in the episode."""
    publish_times = []
    deadline = time.monotonic()
    while launcher.poll() is None:
        if rig.is_episode_running:
            publish_times.append(time.monotonic())
        rig.publish_joints()
        deadline += 1 / rate_hz
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            rig.node.spin(remaining_seconds)
    return publish_times


def main(rate_hz: float = 100, seconds: float = 60, record: bool = False) -> None:
    """Joint states are published at the control rate, so each command corresponds to the preceding one.

    Args:
        rate_hz: The control rate.
        seconds: The duration of the episode.
        record: Also run the recorder node.
    """
    with open_rig(rate_hz, seconds, {}) as rig:
        policy_path = rig.train_policy()
        dataset = rig.directory / "data" if record else ""
        with rig.launch_nodes("deploy", policy=policy_path, dataset=dataset) as launcher:
            all_publish_times = publish_until_exit(rig, launcher, rate_hz)
    # The status that ends the episode arrives late, so the last half second is excluded.
    publish_times = np.array(all_publish_times[: -round(rate_hz / 2)])
    arrival_times = np.array(rig.command_arrival_times)
    # Each observation is paired with the next command, so a lost tick counts as a full period or more.
    latencies_ms = 1000 * (arrival_times[np.searchsorted(arrival_times, publish_times)] - publish_times)
    median_ms, p99_ms, max_ms = np.percentile(latencies_ms, [50, 99, 100]).tolist()
    summary = {
        "ticks": len(publish_times),
        "median_ms": median_ms,
        "p99_ms": p99_ms,
        "max_ms": max_ms,
        "lost_ticks": rig.lost_tick_count,
    }
    print_report(list(summary), [list(summary.values())], summary)


if __name__ == "__main__":
    tyro.cli(main)
