"""Prints a launch file's nodes as JSON. `ros2 launch` may run in a Python that lacks the dependencies."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import cast

from robot_rl.robot.bringup.node_plan import plan_nodes
from robot_rl.robot.config.launch_config import LaunchMode


def main(arguments: list[str]) -> None:
    mode, launch_arguments_json = arguments
    with redirect_stdout(sys.stderr):  # simulators print to stdout
        nodes = plan_nodes(cast(LaunchMode, mode), json.loads(launch_arguments_json), os.getppid())
    print(json.dumps([asdict(node) for node in nodes]))
