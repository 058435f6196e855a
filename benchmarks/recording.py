"""One long episode of two 640x480 cameras at 30 Hz and joints at 500 Hz: lost ticks, memory and CPU."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import tyro

from benchmarks.support.latency_rig import LatencyRig, open_rig
from benchmarks.support.reporting import print_report
from robot_rl.robot.sim.mock_hardware import IMAGE_TYPE, create_image_fields
from ros_nodes.transport.node_transport import open_node

CAMERA_NAMES = ("front", "wrist")
CAMERA_RATE_HZ = 30
JOINT_RATE_HZ = 500
DDS_PROFILE_PATH = Path(__file__).parents[1] / "launch/large_images.xml"


class ResourceUsage(NamedTuple):
    """One sample of a process's resource usage."""

    resident_megabytes: float
    cpu_seconds: float  # cumulative


def main(
    minutes: float = 10,
    width: int = 640,
    height: int = 480,
    scratch: Path | None = None,
    profile: bool = True,
) -> None:
    """The images are a gradient with sensor noise, which compresses poorly: 3.3 GB per minute at full size.

    Args:
        minutes: The duration of the episode.
        width: The width of the stored images, in pixels.
        height: The height of the stored images, in pixels.
        scratch: A directory on the disk to measure. By default, the system's temporary directory.
        profile: Start the cameras with the Fast DDS profile for large images.
    """
    size = {"width": width, "height": height}
    cameras = {name: {"kind": "image", "topic": f"/{name}", "size": size} for name in CAMERA_NAMES}
    with open_rig(CAMERA_RATE_HZ, 60 * minutes, cameras, scratch) as rig:
        dataset = rig.directory / "data"
        with (
            _start_camera_drivers(profile),
            rig.launch_nodes("collect", policy="random", dataset=dataset) as launcher,
        ):
            usage_by_node = _publish_and_sample_usage(rig, launcher)
        episode_paths = list(dataset.glob("*.h5"))
        frame_intervals = np.concatenate([np.diff(_read_stamps(path)) for path in episode_paths])
        gigabytes = sum(path.stat().st_size for path in episode_paths) / 1e9

    rows: list[list[Any]] = []
    memory_growth_mb = 0.0
    for name, samples in usage_by_node.items():
        megabytes, cpu_seconds = np.array(samples[:-1]).T  # the last sample may be from the shutdown
        window_medians = [float(np.median(window)) for window in np.array_split(megabytes, 10)]
        memory_growth_mb += window_medians[-1] - window_medians[1]
        cpu_percent = 100 * np.ptp(cpu_seconds) / (len(cpu_seconds) - 1)
        rows.append([name, window_medians[1], window_medians[-1], megabytes.max(), cpu_percent])
    summary = {
        "steps": len(frame_intervals),
        "expected_steps": round(60 * minutes * CAMERA_RATE_HZ),
        "files": len(episode_paths),
        "lost_ticks": rig.lost_tick_count,
        "repeated_frames": int(np.sum(frame_intervals < 0.25 / CAMERA_RATE_HZ)),
        "gigabytes": gigabytes,
        "memory_growth_mb": memory_growth_mb,
    }
    print_report(["node", "MB, second tenth", "MB, last tenth", "MB, peak", "% of a core"], rows, summary)


def _publish_and_sample_usage(rig: LatencyRig, launcher: subprocess.Popen) -> dict[str, list[ResourceUsage]]:
    """Publish joint states until `launcher` exits, and sample each node once per second of the episode."""
    usage_by_node: dict[str, list[ResourceUsage]] = {}
    start_time = time.monotonic()
    last_sample_time = start_time
    while launcher.poll() is None:
        now = time.monotonic()
        rig.publish_joints()
        if rig.is_episode_running and now - last_sample_time >= 1:
            last_sample_time = now
            for name, pid in _find_node_pids(launcher.pid).items():
                usage_by_node.setdefault(name, []).append(_read_resource_usage(pid))
        rig.node.spin((start_time - time.monotonic()) % (1 / JOINT_RATE_HZ))
    return usage_by_node


@contextmanager
def _start_camera_drivers(use_dds_profile: bool) -> Iterator[None]:
    """Run one process per camera, as real drivers do."""
    context = get_context("spawn")
    drivers = [context.Process(target=_publish_images, args=(name, use_dds_profile)) for name in CAMERA_NAMES]
    for driver in drivers:
        driver.start()
    try:
        yield
    finally:
        for driver in drivers:
            driver.terminate()
            driver.join()


def _publish_images(camera_name: str, use_dds_profile: bool) -> None:
    if use_dds_profile:
        os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(DDS_PROFILE_PATH)
    noise = np.random.default_rng(0).normal(0, 3, (8, 480, 640, 3))
    images = (np.linspace(40, 200, 640)[:, None] + noise).astype(np.uint8)
    with open_node(camera_name) as node:
        publish_image = node.create_publisher(f"/{camera_name}", IMAGE_TYPE, 5)
        start_time = time.monotonic()
        for image in cycle(images):
            publish_image(create_image_fields(image, time.time()))
            node.spin((start_time - time.monotonic()) % (1 / CAMERA_RATE_HZ))


def _find_node_pids(launcher_pid: int) -> dict[str, int]:
    """Return the launcher's children, which run `python -m ros_nodes NAME ...`, by name."""
    pids = {}
    for pid in Path(f"/proc/{launcher_pid}/task/{launcher_pid}/children").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            argv = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if "ros_nodes" in argv:  # the command line of a process that has exited is empty
                pids[argv[argv.index("ros_nodes") + 1]] = int(pid)
    return pids


def _read_resource_usage(pid: int) -> ResourceUsage:
    # The fields after the command name, so index 0 is field 3 of proc_pid_stat(5).
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    resident_pages = int(fields[21])
    cpu_ticks = int(fields[11]) + int(fields[12])  # utime and stime
    resident_megabytes = resident_pages * os.sysconf("SC_PAGESIZE") / 1e6
    return ResourceUsage(resident_megabytes, cpu_ticks / os.sysconf("SC_CLK_TCK"))


def _read_stamps(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["stamps"][:]


if __name__ == "__main__":
    tyro.cli(main)
