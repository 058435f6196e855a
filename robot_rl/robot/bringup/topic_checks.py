"""The checks of `robot-rl doctor`, on a few seconds of a robot's topics."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from robot_rl.robot.config.observation_sources import JointStateSource, ObservationSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import FaultCode, FaultError
from robot_rl.robot.safety.limit_monitors import create_limit_monitors
from robot_rl.robot.safety.reading_validation import ValidatedStream
from robot_rl.robot.sensing.topic_buffer import MAX_DELAY, compute_stamp_delay, get_stamp

DEFAULT_SEGMENT_BYTES = 512 * 1024  # of a Fast DDS publisher's shared memory
# Only the last seconds are checked for pauses. Discovery precedes them, takes 3 s, and can stall Fast DDS.
PAUSE_WINDOW = 2.5
TopicGraph = Mapping[str, Sequence[str]]  # the message types of every topic


@dataclass(frozen=True)
class TopicTiming:
    """The measured timing of a topic."""

    rate_hz: float
    max_pause: float  # s, within PAUSE_WINDOW
    delay: float | None  # s, the median from stamp to arrival. None unless most stamps are usable


@dataclass
class TopicReport:
    """One row of the doctor's table."""

    config_key: str  # in robot.yaml
    topic: str
    message_type: str | None = None
    qos: str | None = None
    publisher_names: Sequence[str] = ()
    timing: TopicTiming | None = None
    content: str | None = None
    error: str | None = None  # on which a launch would fail, with its fix
    warning: str | None = None


@dataclass
class ArrivalLog:
    """The messages that carried one part of a source."""

    arrival_times: list[float] = field(default_factory=list)
    delays: list[float | None] = field(default_factory=list)

    def compute_timing(self, now: float) -> TopicTiming:
        """Requires at least one message."""
        intervals = np.diff([*self.arrival_times, now])
        duration = intervals[:-1].sum()
        rate_hz = (len(intervals) - 1) / duration if duration else 0.0
        interval_end_times = np.append(self.arrival_times[1:], now)
        max_pause = intervals[interval_end_times > now - PAUSE_WINDOW].max()
        delays = [delay for delay in self.delays if delay is not None]
        has_stamps = 2 * len(delays) > len(self.delays)
        return TopicTiming(rate_hz, max_pause, median(delays) if has_stamps else None)


class TopicProbe(ValidatedStream):
    """A stream that also logs the arrival of each message."""

    def __init__(self, source: ObservationSource, robot: RobotConfig) -> None:
        super().__init__(source, robot.max_age, robot.limits)
        self.arrival_logs = {part: ArrivalLog() for part in source.parts}
        self.joint_names: dict[str, None] = {}  # all on the topic, as an ordered set
        self.last_message: Any = None

    def add_message(self, message: Any, arrival: float, ros_time: float) -> None:
        super().add_message(message, arrival, ros_time)
        self.last_message = message
        has_joints = isinstance(self.source, JointStateSource)
        if has_joints:
            self.joint_names |= dict.fromkeys(message.name)
        for part, arrival_log in self.arrival_logs.items():
            if not has_joints or part in message.name:
                arrival_log.arrival_times.append(arrival)
                arrival_log.delays.append(compute_stamp_delay(get_stamp(message), ros_time))


def check_input_topic(
    report: TopicReport, probe: TopicProbe, graph: TopicGraph, robot: RobotConfig, now: float
) -> None:
    """Complete `report`, which has the type, QoS and names of the topic's publishers, if there are any."""
    topic = report.topic
    if not report.message_type:
        report.error = (
            f"Nothing publishes {topic}. {_suggest_topic(topic, probe.source.message_types, graph)}"
        )
        return
    if probe.last_message is None:
        if probe.rejection:
            report.error = probe.rejection.message
        else:
            report.error = f"{topic} has a publisher that sends nothing. Activate its driver or controller."
        return
    report.content = _describe_content(probe)
    missing_joints = [
        part for part, arrival_log in probe.arrival_logs.items() if not arrival_log.arrival_times
    ]
    if missing_joints:
        report.error = (
            f"{topic} lacks {', '.join(missing_joints)}. "
            f"It has {', '.join(probe.joint_names)}. Use those names."
        )
        return
    slowest_log = min(probe.arrival_logs.values(), key=lambda arrival_log: len(arrival_log.arrival_times))
    report.timing = slowest_log.compute_timing(now)
    report.error = _find_reading_error(report, probe)
    if report.error is None:
        _check_transport(report, report.timing, probe, robot)


def check_output_topic(
    report: TopicReport, subscriber_types: Sequence[str], publisher_count: int, graph: TopicGraph
) -> None:
    """Complete `report`, which has the type that the safety node would publish."""
    topic = report.topic
    assert report.message_type is not None
    report.content = f"{len(subscriber_types)} subscribed"
    if not subscriber_types:
        suggestion = _suggest_topic(topic, [report.message_type], graph)
        report.error = f"No controller subscribes to {topic}. {suggestion}"
    elif report.message_type not in subscriber_types:
        report.error = (
            f"{topic} takes {subscriber_types[0]}, and robot.yaml would send {report.message_type}. "
            "Change one of them."
        )
    elif publisher_count:
        report.error = f"Another node publishes on {topic}. Stop it, or the safety node will not arm."


def describe_limit_violations(robot: RobotConfig, probes: Mapping[str, TopicProbe]) -> list[str]:
    """The limits that the arm currently exceeds. `probes` are those of `robot.monitored`, without errors."""
    warnings = []
    for monitor in create_limit_monitors(robot, probes):
        monitor.thresholds = [monitor.limit] * len(monitor.subjects)
        if fault := monitor.find_fault():
            warnings.append(f"{fault.message} Once armed, the arm can only move back towards the limit.")
    return warnings


def _find_reading_error(report: TopicReport, probe: TopicProbe) -> str | None:
    if not probe.rejection:
        with suppress(FaultError):  # a decoding error sets `probe.rejection`
            probe.get_value_at()
    fault = probe.rejection or probe.jump_fault
    if fault is None:
        return None
    if fault.code is FaultCode.READING_JUMP and len(report.publisher_names) > 1:
        names = " and ".join(sorted(report.publisher_names))
        return (
            f"{report.topic} has {len(report.publisher_names)} publishers, {names}, "
            f"and they disagree about {', '.join(probe.jump_subjects)}. "
            "Stop or remap the one that is not the robot's driver."
        )
    return fault.message


def _check_transport(report: TopicReport, timing: TopicTiming, probe: TopicProbe, robot: RobotConfig) -> None:
    """Check the size, pauses, rate and stamps. A warning about timing replaces one about size."""
    topic = report.topic
    message = probe.last_message
    if hasattr(message, "encoding") and len(message.data) > DEFAULT_SEGMENT_BYTES:
        report.warning = (
            f"{topic} has large messages, which Fast DDS drops by default on a busy machine. Start its "
            "driver with FASTRTPS_DEFAULT_PROFILES_FILE set to share/robot_rl/large_images.xml."
        )
    if timing.max_pause > probe.max_age:
        report.error = (
            f"{topic} paused for {timing.max_pause:.2f} s; the limit is {probe.max_age:g} s. "
            "Publish it faster, or set its max_age."
        )
    elif timing.rate_hz < 0.9 * robot.rate_hz and probe.source.max_age is None:
        report.warning = f"{topic} is slower than rate_hz, so frames will repeat. Publish it faster."
    elif timing.delay is None and hasattr(message, "header"):
        report.warning = (
            f"{topic} has stamps that are zero, in the future, or over {MAX_DELAY:g} s old, so it is aligned "
            "by arrival time. Synchronise the clocks, or have the driver stamp with the host's."
        )


def _suggest_topic(topic: str, message_types: Sequence[str], graph: TopicGraph) -> str:
    """Empty `message_types` accept any type."""
    candidates = [
        name
        for name, candidate_types in graph.items()
        if name != topic and (not message_types or set(message_types) & set(candidate_types))
    ]
    if matches := difflib.get_close_matches(topic, candidates, n=3, cutoff=0.3 if message_types else 0.7):
        return f"Did you mean {' or '.join(matches)}?"
    return "Start its driver or controller, with the same ROS_DOMAIN_ID."


def _describe_content(probe: TopicProbe) -> str | None:
    message = probe.last_message
    if probe.joint_names:
        return ", ".join(name for name in probe.source.parts if name in probe.joint_names)
    if hasattr(message, "encoding"):
        return f"{message.width}x{message.height} {message.encoding}"
    if hasattr(message, "format"):
        return message.format
    frame_id = getattr(getattr(message, "header", None), "frame_id", None)
    return f"frame {frame_id}" if frame_id else None
