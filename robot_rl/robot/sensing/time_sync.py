"""Approximate time synchronisation of several topics into one observation."""

from collections.abc import Mapping
from enum import Enum

from robot_datasets import Frame
from robot_rl.robot.config.observation_sources import ObservationSource
from robot_rl.robot.faults import Fault, FaultError
from robot_rl.robot.sensing.topic_buffer import TopicBuffer


class AuxiliaryKey(str, Enum):
    """Values that are synchronised with the observations, whose names cannot contain a slash."""

    REWARD = "/reward"
    ARM_POSE = "/arm_pose"
    GRIPPER_POSITION = "/gripper_position"


class TimeSynchronizer:
    """Takes a frame at the latest capture time that every topic has reached, which is usually a camera's.

    A source with its own `max_age` is slower than the control rate, and does not delay the frame.
    """

    def __init__(
        self, sources: Mapping[str, ObservationSource], default_max_age: float, *, is_live: bool = True
    ) -> None:
        self.buffers = {
            name: TopicBuffer(source, default_max_age, is_live=is_live) for name, source in sources.items()
        }
        buffers = list(self.buffers.values())
        self._full_rate_buffers = [buffer for buffer in buffers if buffer.source.max_age is None] or buffers

    @property
    def arrival_time(self) -> float:
        """The arrival time of the full-rate topic that was updated least recently."""
        return min(buffer.arrival_time for buffer in self._full_rate_buffers)

    def find_fault(self, now: float) -> Fault | None:
        """The fault of the first topic that has one."""
        for buffer in self.buffers.values():
            if fault := buffer.find_fault(now):
                return fault
        return None

    def get_frame(self, now: float) -> Frame:
        """Raises a FaultError if a topic is stale or cannot be decoded."""
        if fault := self.find_fault(now):
            raise FaultError(fault)
        time = min(buffer.capture_time for buffer in self._full_rate_buffers)
        return Frame({name: buffer.get_value_at(time) for name, buffer in self.buffers.items()}, time)
