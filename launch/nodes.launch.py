"""Included by the other launch files. robot_rl.robot.bringup validates the arguments and lists the nodes."""

import json
import subprocess
from pathlib import Path

from ament_index_python import get_package_prefix, get_packages_with_prefixes
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

ARGUMENTS = {
    "robot": "The path of a robot.yaml. Give either this or sim.",
    "sim": "A simulated task, such as arm/lift. It arms and resets automatically.",
    "episodes": "Exit after this many completed episodes.",
    "teleop": "gamepad, spacemouse or browser (the default). The operator page is served in any case.",
    "port": "The TCP port of the operator page. By default a free port.",
    "seed": "The seed of a simulator's episodes and of a random policy's actions.",
    "speed": "A simulator's speed, as a multiple of real time. Any value but 1 uses /clock.",
    "use_sim_time": "true to use /clock, for an external simulator.",
    "unattended": "true to continue autonomous motion when the operator page or the gamepad times out.",
}


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=create_actions)])


def create_actions(context):
    planner = run_planner(context.launch_configurations)
    actions = []
    if planner.stderr:
        actions.append(LogInfo(msg=planner.stderr.strip()))
    for node in json.loads(planner.stdout):
        if node["package"] in get_packages_with_prefixes():
            actions.append(create_node_action(node))
        else:
            message = f"The package {node['package']} is not installed, so start the {node['name']}'s driver."
            actions.append(LogInfo(msg=message))
    return actions


def run_planner(launch_configurations):
    """In a subprocess, because this Python may lack robot_rl's dependencies."""
    arguments = {name: value for name, value in launch_configurations.items() if isinstance(value, str)}
    mode = arguments.pop("robot_rl_mode")
    executable = Path(get_package_prefix("robot_rl")) / "lib/robot_rl/node"
    planner = subprocess.run(
        [executable, "plan", mode, json.dumps(arguments)], capture_output=True, text=True
    )
    if planner.returncode:
        raise RuntimeError(planner.stderr.strip().removeprefix("error: "))
    return planner


def create_node_action(node):
    """`node` has the fields of a NodeDescription."""
    parameters = {
        name: ParameterValue(value, value_type=type(value)) for name, value in node["parameters"].items()
    }
    return Node(
        package=node["package"],
        executable=node["executable"],
        arguments=node["arguments"],
        namespace=node["namespace"],
        parameters=[parameters],
        sigterm_timeout=str(node["exit_timeout"]),
        exec_name=node["name"],
        output="screen",
        on_exit=end_launch,
    )


def end_launch(event, context):
    """Every node is required, so any node's exit ends the launch."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} failed. Its message is above.")
    return None if context.is_shutdown else Shutdown()
