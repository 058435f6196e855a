"""Reads the controller's parameters and reference, for robot_rl.robot.safety.controller_parameters."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from robot_rl.robot.config.command_interfaces import JointTrajectoryCommand
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault
from robot_rl.robot.safety.controller_parameters import (
    REFERENCE_START_PARAMETERS,
    find_parameter_fault,
    get_controller_name,
    get_expected_parameters,
    is_reference_start_enabled,
    read_reference,
)
from ros_nodes.transport.message_builder import MessageTypeError
from ros_nodes.transport.polling_node import PolledSubscription, PollingNode

GET_PARAMETERS = "rcl_interfaces/srv/GetParameters"
# The field of a ParameterValue that holds its value, by parameter type.
VALUE_FIELDS = {1: "bool_value", 3: "double_value", 4: "string_value", 9: "string_array_value"}
RESPONSE_TIMEOUT = 1.0  # s. A response is lost if the service sends it before it has discovered the client


class ControllerParameterCheck:
    """Its methods never block: they send requests, and use the responses that have arrived."""

    def __init__(self, node: PollingNode, robot: RobotConfig) -> None:
        self._node = node
        self._robot = robot
        self._controller_name = get_controller_name(robot)
        self._expected_parameters = get_expected_parameters(robot)
        self._client = node.create_service_client(f"{self._controller_name}/get_parameters", GET_PARAMETERS)
        self._requests: dict[str, tuple[Any, float]] = {}  # the future and its send time, by parameter name
        self._state_subscription: PolledSubscription | None = None

    def find_fault(self) -> Fault | None:
        """A controller that has no parameter service is not checked."""
        if not self._client.service_is_ready():
            self._requests.clear()  # the next controller to appear may be a different one
            return None
        values = self._poll_parameters(self._expected_parameters)
        return find_parameter_fault(self._controller_name, values, self._expected_parameters)

    def update_reference_subscription(self, callback: Callable[[np.ndarray, float], None]) -> None:
        """Call it periodically. If trajectories start at the reference, `callback` gets it and its time."""
        topic = f"{self._controller_name}/controller_state"
        profile = (
            self._node.get_topic_profile(topic)
            if isinstance(self._robot.command, JointTrajectoryCommand)
            else None
        )
        starts_at_reference = False
        if profile and self._client.service_is_ready():
            starts_at_reference = is_reference_start_enabled(
                self._poll_parameters(REFERENCE_START_PARAMETERS)
            )

        def handle_state(message: Any) -> None:
            if reference := read_reference(message, self._robot.joint_names, self._node.ros_arrival_time):
                position, delay = reference
                callback(position, self._node.arrival_time - delay)

        if profile and starts_at_reference and not self._state_subscription:
            # Without control_msgs, trajectories are timed from the measured joint positions.
            with suppress(MessageTypeError):
                self._state_subscription = self._node.subscribe(topic, profile, handle_state, urgent=False)
        elif self._state_subscription and not starts_at_reference:
            self._node.unsubscribe(self._state_subscription)
            self._state_subscription = None

    def _poll_parameters(self, names: Iterable[str]) -> dict[str, Any]:
        """Request the parameters, and return the responses so far. An undeclared parameter is None."""
        values = {}
        for name in names:
            future, request_time = self._requests.get(name, (None, 0.0))
            if future and future.done():
                values[name] = _read_parameter_value(future.result())
            elif not future or time.monotonic() - request_time > RESPONSE_TIMEOUT:
                # One request for each name, because one undeclared name empties the entire response.
                request = self._client.srv_type.Request(names=[name])
                self._requests[name] = self._client.call_async(request), time.monotonic()
        return values


def _read_parameter_value(response: Any) -> Any:
    for value in response.values:
        if value.type in VALUE_FIELDS:
            return getattr(value, VALUE_FIELDS[value.type])
    return None
