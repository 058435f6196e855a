"""The recent readings of one topic.

A reading has two times, both on the caller's clock. Its arrival time shows whether the topic is alive. Its
capture time, which is the arrival time less the delay of its stamp, aligns it with other topics.
"""

import math
from bisect import bisect_right
from collections import deque
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from robot_datasets import UserError
from robot_rl.robot.config.observation_sources import (
    SINGLE_PART,
    ImageSource,
    JointStateSource,
    ObservationSource,
)
from robot_rl.robot.decoding.errors import DecodeError
from robot_rl.robot.faults import Fault, FaultCode, FaultError

MAX_DELAY = 1.0  # s. A reading with an older stamp, or one in the future, is aligned by its arrival time
MAX_CLOCK_OFFSET = 86_400.0  # s. An older stamp has another epoch, such as a device's uptime


class StampedSample(NamedTuple):
    """One reading of one part of a source, with its capture and arrival times in s."""

    capture_time: float
    arrival_time: float
    content: Any


def get_stamp(message: Any) -> float | None:
    """The header's stamp in s. None if the message has no stamp, or a zero one."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    if stamp is None:
        return None
    return stamp.sec + stamp.nanosec * 1e-9 or None


def compute_stamp_delay(stamp: float | None, ros_time: float) -> float | None:
    """The delay that alignment uses, in s. None if the stamp is absent or implausible."""
    if stamp is None or not -1e-3 <= ros_time - stamp <= MAX_DELAY:
        return None
    return max(ros_time - stamp, 0.0)


class TopicBuffer:
    """Keeps MAX_DELAY seconds of a source's readings, and reports its faults.

    A live buffer feeds a moving arm, so it rejects old stamps and counts image changes.
    """

    def __init__(self, source: ObservationSource, default_max_age: float, *, is_live: bool = True) -> None:
        self.source = source
        self.max_age = source.max_age or default_max_age
        self.max_delay = source.max_delay or max(self.max_age, source.default_max_delay)
        self.rejection: Fault | None = None  # of the latest message
        self.change_count = 0  # of a live camera: the images that differed from their predecessor
        self.frozen_fault: Fault | None = None  # of a live camera, until its image changes
        self._is_live = is_live
        self._history: dict[str, deque[StampedSample]] = {part: deque() for part in source.parts}
        self._stamps: dict[str, tuple[float, float]] = {}  # by a message's first part: stamp, first arrival

    def add_message(self, message: Any, arrival_time: float, ros_time: float) -> None:
        try:
            contents = self.source.split_message(message)
        except DecodeError as error:
            self.reject_message(error)
            return
        if not contents:
            return
        stamp = get_stamp(message)
        self.rejection = None
        if self._is_live and stamp is not None:
            self.rejection = self._check_stamp(next(iter(contents)), stamp, arrival_time, ros_time)
            if self.rejection:
                return
        capture_time = arrival_time - (compute_stamp_delay(stamp, ros_time) or 0.0)
        for part, content in contents.items():
            history = self._history[part]
            if history:
                content = self._validate(part, history[-1], content, capture_time, arrival_time)
            history.append(StampedSample(capture_time, arrival_time, content))
            while history[0].arrival_time < arrival_time - MAX_DELAY:
                history.popleft()

    def reject_message(self, error: UserError) -> Fault:
        """Record that the topic's latest message is invalid."""
        topic = self.source.topic
        message = f"Invalid message on {topic}: {error}"
        self.rejection = Fault(code=FaultCode.INVALID_MESSAGE, message=message, subject=topic)
        return self.rejection

    @property
    def arrival_time(self) -> float:
        """The arrival time of the part that was updated least recently."""
        return min(history[-1].arrival_time if history else -math.inf for history in self._history.values())

    @property
    def capture_time(self) -> float:
        """The latest capture time that every part has reached."""
        return min(history[-1].capture_time for history in self._history.values())

    def get_overdue_time(self, now: float) -> float:
        """By how many seconds the readings exceed `max_age`. Not positive while they are valid."""
        return now - self.arrival_time - self.max_age

    def find_fault(self, now: float) -> Fault | None:
        if self.get_overdue_time(now) <= 0:
            return self.frozen_fault
        if self.rejection:
            return self.rejection
        topic = self.source.topic
        stale_parts = [
            part
            for part, history in self._history.items()
            if not history or now - history[-1].arrival_time > self.max_age
        ]
        if len(stale_parts) < len(self._history):
            message = f"{topic} has no recent reading of {', '.join(stale_parts)}."
            return Fault(code=FaultCode.JOINT_MISSING, message=message, subject=stale_parts[0])
        if self.arrival_time == -math.inf:
            qualifier = f" with {stale_parts[0]}" if isinstance(self.source, JointStateSource) else ""
            message = f"No message{qualifier} has been received on {topic}."
            return Fault(code=FaultCode.TOPIC_TIMEOUT, message=message, subject=topic, limit=self.max_age)
        age = now - self.arrival_time
        message = f"No message on {topic} for {age:.2f} s; the limit is {self.max_age:g} s (max_age)."
        return Fault(
            code=FaultCode.TOPIC_TIMEOUT, message=message, subject=topic, value=age, limit=self.max_age
        )

    def get_latest_content(self) -> Any:
        """The latest reading of a single-part source, as it was split from its message."""
        return self._history[SINGLE_PART][-1].content

    def get_latest_contents(self) -> list[Any]:
        """Each part's latest reading, as it was split from its message."""
        return [history[-1].content for history in self._history.values()]

    def get_nearest_capture(self, time: float) -> float:
        """The capture time of the first part's reading that is nearest to `time`."""
        return _find_nearest(next(iter(self._history.values())), time).capture_time

    def get_value_at(self, time: float = math.inf) -> np.ndarray:
        """The value from the readings that were captured nearest to `time`. By default the latest."""
        readings = [_find_nearest(history, time).content for history in self._history.values()]
        try:
            return self.source.assemble_value(readings)
        except DecodeError as error:
            raise FaultError(self.reject_message(error)) from None

    def _check_stamp(self, part: str, stamp: float, arrival_time: float, ros_time: float) -> Fault | None:
        """A stamp's age is its delay on our clock, or on any clock the time since it last changed."""
        last_stamp, first_arrival_time = self._stamps.get(part, (None, arrival_time))
        if stamp != last_stamp:
            first_arrival_time = arrival_time
            self._stamps[part] = stamp, arrival_time
        delay = ros_time - stamp
        age = max(arrival_time - first_arrival_time, delay if delay < MAX_CLOCK_OFFSET else 0.0)
        if age <= self.max_delay:
            return None
        topic = self.source.topic
        message = (
            f"{topic} has stamps that are {age:.2f} s old; the limit is {self.max_delay:g} s (max_delay). "
            "Check its driver, and that the machines' clocks are synchronised."
        )
        return Fault(
            code=FaultCode.STALE_STAMP, message=message, subject=topic, value=age, limit=self.max_delay
        )

    def _validate(
        self, part: str, previous: StampedSample, content: Any, capture: float, arrival: float
    ) -> Any:
        """Compare a part's reading with the previous one. Returns the content to store."""
        if self._is_live and isinstance(self.source, ImageSource) and content.data != previous.content.data:
            self.change_count += 1
            self.frozen_fault = None
        return content


def _find_nearest(history: deque[StampedSample], time: float) -> StampedSample:
    if history[-1].capture_time <= time:
        return history[-1]
    index = bisect_right(history, time, key=attrgetter("capture_time"))
    if index == len(history) or (
        index and time - history[index - 1].capture_time < history[index].capture_time - time
    ):
        index -= 1
    return history[index]
