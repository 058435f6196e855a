"""Command lines of robot-rl and of the launcher, and the duration and peak memory of a command."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter

ROBOT_RL_COMMAND = [sys.executable, "-m", "robot_rl.cli"]
# A child inherits its parent's peak memory, so a minimal intermediate process starts the command.
_MEASUREMENT_SCRIPT = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, usage.ru_maxrss)
"""


@dataclass(frozen=True)
class ProcessCost:
    """The elapsed time and the peak resident memory of a process."""

    seconds: float
    megabytes: float


def measure_command(*arguments: object) -> ProcessCost:
    """Run `robot-rl` with `arguments`, and exit if it fails."""
    argv = [str(argument) for argument in arguments]
    start_time = perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", _MEASUREMENT_SCRIPT, *ROBOT_RL_COMMAND, *argv]
    )
    wait_status, peak_kilobytes = map(int, output.split())
    if wait_status:
        raise SystemExit(f"Command failed: robot-rl {' '.join(argv)}")
    return ProcessCost(perf_counter() - start_time, peak_kilobytes / 1024)


def build_launch_command(mode: str, arguments: Mapping[str, object]) -> list[str]:
    """Return the command line of `robot-rl-node start MODE NAME:=VALUE ...`."""
    assignments = [f"{name}:={value}" for name, value in arguments.items()]
    return [sys.executable, "-m", "ros_nodes", "start", mode, *assignments]
