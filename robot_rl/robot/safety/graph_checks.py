"""Checks of the ROS graph: the safety node must be the only source of commands, and have a receiver."""

from robot_rl.robot.faults import Fault, FaultCode


def find_command_topic_fault(topic: str, publisher_count: int, subscriber_count: int) -> Fault | None:
    """`publisher_count` includes the safety node."""
    if publisher_count > 1:
        message = (
            f"Another node publishes on {topic}, which has {publisher_count} publishers; the limit is 1. "
            "Stop it. A killed node stays in the ROS graph for 20 s."
        )
        code = FaultCode.SECOND_COMMAND_PUBLISHER
        return Fault(code=code, message=message, subject=topic, value=publisher_count, limit=1)
    if subscriber_count == 0:
        message = f"No controller subscribes to {topic}."
        return Fault(code=FaultCode.NO_CONTROLLER, message=message, subject=topic)
    return None


def find_gripper_action_fault(action: str, *, has_server: bool) -> Fault | None:
    if has_server:
        return None
    return Fault(code=FaultCode.NO_CONTROLLER, message=f"The action {action} has no server.", subject=action)
