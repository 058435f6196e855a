"""Starts a launch file's nodes where there is no `ros2 launch`, as with the ROS wheels.

robot-rl-node start deploy sim:=arm/lift policy:=FILE.onnx
"""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast, get_args

from robot_datasets.errors import ArgumentError
from robot_rl.robot.bringup.node_plan import NodeDescription, plan_nodes
from robot_rl.robot.config.launch_config import LaunchMode

log = logging.getLogger(__name__)
KILL_DELAY = 5  # s, which `ros2 launch` also adds to a node's exit timeout
# A node that is still importing has no signal handler, and exits as an interrupted command does.
SUCCESS_RETURN_CODES = (0, 130, -signal.SIGINT)


def main(arguments: list[str]) -> int:
    mode, launch_arguments = _parse_arguments(arguments)
    nodes = plan_nodes(mode, launch_arguments, os.getpid())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes = []
    with TemporaryDirectory() as parameter_directory, ExitStack() as stack:
        for node in nodes:
            if node.package != "robot_rl":
                log.info("Start the %s's driver: ros2 run %s %s", node.name, node.package, node.executable)
                continue
            process = _start_node(node, Path(parameter_directory))
            processes.append(process)
            stack.callback(_wait_for_exit, process, node.exit_timeout + KILL_DELAY)
            log.info("Started %s, process %d.", node.name, process.pid)
        with suppress(KeyboardInterrupt):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)  # until any node exits
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for process in processes:
            process.send_signal(signal.SIGINT)
    failed_processes = [process for process in processes if process.returncode not in SUCCESS_RETURN_CODES]
    for process in failed_processes:
        log.info("Process %d ended with status %d.", process.pid, process.returncode)
    return 1 if failed_processes else 0


def _parse_arguments(arguments: list[str]) -> tuple[LaunchMode, dict[str, str]]:
    modes = get_args(LaunchMode)
    assignments = arguments[1:]
    if not arguments or arguments[0] not in modes or not all(":=" in text for text in assignments):
        raise ArgumentError(f"Give one of {', '.join(modes)}, and then its arguments as NAME:=VALUE.")
    return cast(LaunchMode, arguments[0]), dict(text.split(":=", 1) for text in assignments)


def _start_node(node: NodeDescription, parameter_directory: Path) -> subprocess.Popen:
    parameter_path = parameter_directory / f"{node.name}.yaml"
    parameter_path.write_text(json.dumps({"/**": {"ros__parameters": node.parameters}}, ensure_ascii=False))
    ros_arguments = ["--ros-args", "-r", f"__ns:={node.namespace}", "--params-file", str(parameter_path)]
    return subprocess.Popen([sys.executable, "-m", "ros_nodes", *node.arguments, *ros_arguments])


def _wait_for_exit(process: subprocess.Popen, timeout: float) -> None:
    """Kill the process if it has not exited after `timeout` seconds."""
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
