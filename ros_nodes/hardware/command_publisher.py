"""Publishes the safety node's commands to the arm's controller and to the gripper."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from robot_rl.robot.config.command_interfaces import CommandContext, GripperConfig
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault
from robot_rl.robot.safety.graph_checks import find_command_topic_fault, find_gripper_action_fault
from robot_rl.robot.safety.supervisor import SafetyOutput
from ros_nodes.hardware.controller_check import ControllerParameterCheck
from ros_nodes.transport.message_builder import build_message, import_ros_type
from ros_nodes.transport.polling_node import PollingNode

log = logging.getLogger(__name__)
FLUSH_TIMEOUT = 0.5  # s


class CommandPublisher:
    """Owns the command topics, and the gripper's action client if it has one."""

    def __init__(self, node: PollingNode, robot: RobotConfig) -> None:
        self._node = node
        self._robot = robot
        self._arm_publisher = node.create_publisher(robot.command.topic, robot.command.message_type)
        self._publishers = {robot.command.topic: self._arm_publisher}
        self.controller_check = ControllerParameterCheck(node, robot)
        self._gripper_client: Any = None
        self._send_gripper_command = self._connect_gripper(robot.gripper) if robot.gripper else None

    def publish_commands(self, output: SafetyOutput) -> None:
        robot = self._robot
        if output.gripper_command is not None and self._send_gripper_command:
            self._send_gripper_command(output.gripper_command)
        if output.setpoint:
            frame_id = robot.hand.frame if robot.hand else ""
            context = CommandContext(robot.joint_names, frame_id, robot.period, self._node.get_ros_time())
            self._arm_publisher(robot.command.build_message(output.setpoint, context))

    def find_fault(self) -> Fault | None:
        """Check the ROS graph, and then the controller's parameters."""
        for topic, publisher in self._publishers.items():
            publisher_count = self._node.rclpy_node.count_publishers(topic)
            if fault := find_command_topic_fault(topic, publisher_count, publisher.subscriber_count):
                return fault
        gripper = self._robot.gripper
        if gripper and gripper.action:
            has_server = self._gripper_client.server_is_ready()
            if fault := find_gripper_action_fault(gripper.action, has_server=has_server):
                return fault
        return self.controller_check.find_fault()

    def flush(self) -> None:
        """Wait until the arm's controller has acknowledged the last command."""
        self._arm_publisher.wait_for_acknowledgments(FLUSH_TIMEOUT)

    def _connect_gripper(self, gripper: GripperConfig) -> Callable[[float], None]:
        """Return a function that sends a command from -1 (open) to 1 (closed)."""
        message_type = get_gripper_message_type(gripper)
        if gripper.topic:
            publisher = self._node.create_publisher(gripper.topic, gripper.type)
            self._publishers[gripper.topic] = publisher
            return lambda command: publisher(gripper.build_message(command))
        assert gripper.action
        self._gripper_client = self._node.create_action_client(gripper.action, gripper.type)

        def warn_if_rejected(future: Any) -> None:
            if not future.result().accepted:
                log.warning("%s rejected a goal. Check that its controller is active.", gripper.action)

        def send_goal(command: float) -> None:
            goal = build_message(message_type, gripper.build_message(command))
            self._gripper_client.send_goal_async(goal).add_done_callback(warn_if_rejected)

        return lambda command: self._node.call_in_executor(partial(send_goal, command))


def get_gripper_message_type(gripper: GripperConfig) -> Any:
    """Return the message or goal type. Raise a UserError if robot.yaml's fields do not fit it."""
    message_type = import_ros_type(gripper.type).Goal if gripper.action else import_ros_type(gripper.type)
    for command in (-1, 1):
        build_message(message_type, gripper.build_message(command))
    return message_type
