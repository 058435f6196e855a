"""Subscribes to a robot's topics for a few seconds, for the doctor. It publishes nothing."""

import time
from collections.abc import Iterable
from contextlib import closing

from robot_datasets import UserError
from robot_rl.robot.bringup.topic_checks import (
    TopicGraph,
    TopicProbe,
    TopicReport,
    check_input_topic,
    check_output_topic,
    describe_limit_violations,
)
from robot_rl.robot.config.command_interfaces import GripperConfig
from robot_rl.robot.config.observation_sources import ObservationSource
from robot_rl.robot.config.robot_config import RobotConfig
from ros_nodes.hardware.command_publisher import get_gripper_message_type
from ros_nodes.hardware.controller_check import ControllerParameterCheck
from ros_nodes.transport.polling_node import PollingNode, ShutdownRequested
from ros_nodes.transport.sensor_subscriptions import SensorSubscriptions

SAMPLING_DURATION = 7.0  # s


def sample_topics(robot: RobotConfig) -> tuple[list[TopicReport], list[str]]:
    """A report for each topic, and warnings about exceeded limits and missing views."""
    probes = {key: TopicProbe(source, robot) for key, source in _get_input_sources(robot).items()}
    with closing(PollingNode("doctor")) as node:
        controller_check = ControllerParameterCheck(node, robot)
        _collect_messages(node, probes.values(), controller_check)
        now = node.get_robot_time()
        graph = dict(node.rclpy_node.get_topic_names_and_types())
        reports = []
        for config_key, probe in probes.items():
            report = _describe_publishers(node, config_key, probe.source.topic)
            check_input_topic(report, probe, graph, robot, now)
            reports.append(report)

        warnings = []
        if not any(report.error for report in reports if report.config_key in robot.monitored_sources):
            warnings += describe_limit_violations(
                robot, {key: probes[key] for key in robot.monitored_sources}
            )
        for topic in robot.views.values():
            if not node.get_topic_profile(topic):
                warnings.append(f"Nothing publishes {topic}, which is in `views`.")

        reports.append(_check_command(node, robot, graph, controller_check))
        if robot.gripper:
            reports.append(_check_gripper(node, robot.gripper, graph))
        return reports, warnings


def _get_input_sources(robot: RobotConfig) -> dict[str, ObservationSource]:
    """By their keys in robot.yaml."""
    sources: dict[str, ObservationSource] = {
        f"observations.{name}": source for name, source in robot.observations.items()
    }
    sources |= robot.monitored_sources
    if robot.reward:
        sources["reward"] = robot.reward
    return sources


def _collect_messages(
    node: PollingNode, probes: Iterable[TopicProbe], controller_check: ControllerParameterCheck
) -> None:
    subscriptions = SensorSubscriptions(node)
    subscriptions.add_streams(probes)
    deadline = time.monotonic() + SAMPLING_DURATION
    while time.monotonic() < deadline:
        subscriptions.update_subscriptions()
        controller_check.find_fault()  # which requests the controller's parameters
        try:
            node.spin(0.05, eager=True)
        except ShutdownRequested:
            raise KeyboardInterrupt from None


def _describe_publishers(node: PollingNode, config_key: str, topic: str) -> TopicReport:
    report = TopicReport(config_key, topic)
    if profile := node.get_topic_profile(topic):
        report.message_type = profile.type
        report.qos = "reliable" if profile.reliable else "best effort"
        report.publisher_names = node.get_publisher_names(topic)
    return report


def _check_subscribers(node: PollingNode, report: TopicReport, graph: TopicGraph) -> None:
    publisher_count = node.rclpy_node.count_publishers(report.topic)
    check_output_topic(report, node.get_subscriber_types(report.topic), publisher_count, graph)


def _check_command(
    node: PollingNode, robot: RobotConfig, graph: TopicGraph, controller_check: ControllerParameterCheck
) -> TopicReport:
    report = TopicReport("command", robot.command.topic, robot.command.message_type)
    _check_subscribers(node, report, graph)
    if report.error is None and (fault := controller_check.find_fault()):
        report.error = fault.message
    return report


def _check_gripper(node: PollingNode, gripper: GripperConfig, graph: TopicGraph) -> TopicReport:
    name = gripper.topic or gripper.action
    assert name
    report = TopicReport("gripper", name, gripper.type)
    try:
        get_gripper_message_type(gripper)
    except UserError as error:
        report.error = f"gripper: {error}"
        return report
    if gripper.topic:
        _check_subscribers(node, report, graph)
        return report
    # An action's feedback topic shows both that it has a server and its type.
    profile = node.get_topic_profile(f"{name}/_action/feedback")
    if profile is None:
        report.error = f"Nothing serves the action {name}. `ros2 action list` shows the available actions."
    elif (action_type := profile.type.removesuffix("_FeedbackMessage")) != gripper.type:
        report.error = f"{name} has the type {action_type}. Set gripper.type to that."
    return report
