"""The nodes that a launch file starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robot_rl.robot.bringup.launch_arguments import parse_launch_arguments
from robot_rl.robot.config.launch_config import LaunchConfig, LaunchMode
from robot_rl.robot.config.robot_config import TeleopConfig

EXIT_TIMEOUT = 5  # s
LEARNER_EXIT_TIMEOUT = 120  # s. On Ctrl-C it saves the run and exports the policy


@dataclass(frozen=True)
class NodeDescription:
    """How to start one node."""

    name: str
    package: str
    executable: str
    arguments: tuple[str, ...]
    namespace: str
    parameters: dict[str, Any]
    exit_timeout: int = EXIT_TIMEOUT  # s after SIGINT


DEVICE_DRIVERS = {
    # An unplugged gamepad is detected by a timeout, so its driver must repeat messages at a high rate.
    "gamepad": NodeDescription("gamepad", "joy", "game_controller_node", (), "/", {"autorepeat_rate": 100.0}),
    "spacemouse": NodeDescription("spacemouse", "spacenav", "spacenav_node", (), "/", {}),
}


def plan_nodes(mode: LaunchMode, arguments: Mapping[str, str], launcher_pid: int) -> list[NodeDescription]:
    """Validate the launch file's `arguments`, and list its nodes. They exit with the launcher's process."""
    config = parse_launch_arguments(mode, arguments, launcher_pid)
    parameters = {"launch_config": config.model_dump_json()}
    nodes = []
    for name in _list_node_names(config):
        exit_timeout = LEARNER_EXIT_TIMEOUT if name == "learner" else EXIT_TIMEOUT
        nodes.append(
            NodeDescription(name, "robot_rl", "node", (name,), config.namespace, parameters, exit_timeout)
        )
    if _needs_device_driver(config):
        nodes.append(DEVICE_DRIVERS[config.teleop])
    return nodes


def _list_node_names(config: LaunchConfig) -> list[str]:
    names = []
    if config.role != "workstation":
        if config.robot.sim:
            names.append("sim")
        names += ["safety", "teleop", "policy"]
        if config.dataset:
            names.append("recorder")
        if config.mode == "train":
            names.append("courier")
    if config.training:
        names.append("learner")
    return names


def _needs_device_driver(config: LaunchConfig) -> bool:
    """The user starts the driver of a device whose topic is not the default."""
    if config.role == "workstation" or config.teleop not in DEVICE_DRIVERS:
        return False
    return getattr(config.robot.teleop, config.teleop) == getattr(TeleopConfig(), config.teleop)
