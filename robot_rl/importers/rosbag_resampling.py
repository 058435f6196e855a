"""Resamples a bag at the control rate, with the decoding and time synchronisation of a live robot."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.interfaces import Connection

from robot_datasets import Frame, Spec
from robot_datasets.errors import SourceFormatError, format_suggestion
from robot_rl.importers.rosbag_actions import ActionReconstructor
from robot_rl.robot.config.observation_sources import ObservationSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault
from robot_rl.robot.sensing.time_sync import AuxiliaryKey, TimeSynchronizer

# Bounds the work by the message count: a large max_age could otherwise make one message last for years.
MAX_TIMESTEPS_PER_MESSAGE = 1000
LITTLE_ENDIAN_CDR = b"\0\1"


class Timestep(NamedTuple):
    """A frame, and the action that led to it. The action is None at the start and after a gap."""

    frame: Frame
    action: np.ndarray | None


class BagResampler:
    """Plays one bag's messages in order, and takes a frame in each control period."""

    def __init__(self, bag: AnyReader, robot: RobotConfig, spec: Spec, from_motion: bool) -> None:
        self._bag = bag
        self._robot = robot
        self._types_by_topic = {
            connection.topic: connection.msgtype for connection in bag.connections if connection.msgcount
        }
        self._actions = ActionReconstructor(robot, from_motion, set(self._types_by_topic))
        sources: dict[str, ObservationSource] = {
            key.name: robot.observations[key.name] for key in spec.observations
        }
        sources |= self._actions.sources
        if robot.reward and robot.reward.topic in self._types_by_topic:
            sources[AuxiliaryKey.REWARD] = robot.reward
        self._synchronizer = TimeSynchronizer(sources, robot.max_age, is_live=False)
        self._connections = self._select_connections()
        self._next_frame_time = math.inf  # infinite while a topic has a fault
        self._previous_stamp: float | None = None
        self._fault: Fault | None = None
        self._step_count = 0

    def iterate_timesteps(self) -> Iterator[Timestep]:
        start_nanoseconds = None
        message_count = 0
        for connection, nanoseconds, content in self._bag.messages(self._connections):
            if start_nanoseconds is None:
                start_nanoseconds = nanoseconds
            now = (nanoseconds - start_nanoseconds) / 1e9
            yield from self._sample_until(now)
            message = _deserialize_message(self._bag, content, connection.msgtype)
            self._add_message(connection.topic, message, now, nanoseconds / 1e9)
            message_count += 1
        expected_count = sum(connection.msgcount for connection in self._connections)
        if message_count < expected_count:
            raise ValueError(f"it has {message_count} of the {expected_count} messages that it lists")
        if not self._step_count:
            cause = self._fault.message if self._fault else ""
            raise SourceFormatError(f"The bag has no two consecutive frames. {cause}")

    def _select_connections(self) -> list[Connection]:
        sources = [buffer.source for buffer in self._synchronizer.buffers.values()]
        for source in sources:
            self._require_topic(source.topic, source.message_types)
        if self._actions.command_topic:
            self._require_topic(self._actions.command_topic, (self._robot.command.message_type,))
        topics = {source.topic for source in sources}
        topics |= {topic for topic in (self._actions.command_topic, self._actions.gripper_topic) if topic}
        connections = [connection for connection in self._bag.connections if connection.topic in topics]
        for connection in connections:
            if connection.msgtype not in self._bag.typestore.types:
                raise SourceFormatError(
                    f"The bag does not define {connection.msgtype}, the type of {connection.topic}: Humble's "
                    "db3 bags have no definitions. Convert it to mcap with `ros2 bag convert`, or remove "
                    "that topic from robot.yaml."
                )
        return connections

    def _require_topic(self, topic: str, accepted_types: tuple[str, ...]) -> None:
        message_type = self._types_by_topic.get(topic)
        if message_type is None:
            suggestion = format_suggestion(topic, self._types_by_topic)
            raise SourceFormatError(f"The bag has no messages on {topic}. {suggestion}")
        if accepted_types and message_type not in accepted_types:
            raise SourceFormatError(
                f"In the bag, {topic} has type {message_type}; expected {' or '.join(accepted_types)}."
            )

    def _sample_until(self, now: float) -> Iterator[Timestep]:
        max_interval = self._robot.period + self._robot.max_age
        for _ in range(MAX_TIMESTEPS_PER_MESSAGE):
            time = self._next_frame_time
            if time >= now:
                return
            self._fault = self._synchronizer.find_fault(time)
            if self._fault:
                self._next_frame_time = math.inf
                return
            frame = self._synchronizer.get_frame(time)
            is_first = self._previous_stamp is None or frame.stamp - self._previous_stamp > max_interval
            action = self._actions.compute_action(frame.observation, time, is_first)
            yield Timestep(frame, None if is_first else action)
            self._next_frame_time += self._robot.period
            self._previous_stamp = frame.stamp
            if not is_first:
                self._step_count += 1

    def _add_message(self, topic: str, message: Any, now: float, ros_time: float) -> None:
        self._actions.add_message(topic, message, now)
        for buffer in self._synchronizer.buffers.values():
            if buffer.source.topic == topic:
                buffer.add_message(message, now, ros_time)
        if now <= self._next_frame_time < math.inf:
            return
        self._fault = self._synchronizer.find_fault(now)
        if not self._fault:
            # Just after the observations and before the command that answers them, as in the control loop.
            self._next_frame_time = now + 1e-9
            self._previous_stamp = None


def _deserialize_message(bag: AnyReader, content: bytes, type_name: str) -> Any:
    """rclpy's serialize_message may leave trailing bytes, which ROS ignores and rosbags would reject."""
    if content[:2] != LITTLE_ENDIAN_CDR:
        return bag.deserialize(content, type_name)
    definition = bag.typestore.get_msgdef(type_name)
    return definition.deserialize_cdr_le(content[4:], 0, definition.cls, bag.typestore)[0]
