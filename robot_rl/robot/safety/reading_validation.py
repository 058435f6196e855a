"""Streams for the safety node's sensors. A reading that the arm cannot have reached is a fault."""

import math
from collections.abc import Sequence
from typing import Any

from robot_rl.robot.config.limits import EndEffectorPoseConfig, JointStateConfig, SafetyLimits
from robot_rl.robot.config.observation_sources import ObservationSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.sensing.topic_buffer import StampedSample, TopicBuffer

# Above any arm's speed, so that hand-guiding or a true overspeed is not mistaken for a bad reading.
MAX_SPEED = {"m": 3.0, "rad": 7.0}  # per second
NOISE = {"m": 0.005, "rad": 0.02}
MAX_UNWRAP_CHANGE = 1.0  # rad
MAX_UNWRAP_INTERVAL = 0.5  # s. In a longer one, a joint may really have made a revolution
JUMP_FAULT_DURATION = 1.5  # s. It spans the messages of a slow second publisher


class ValidatedStream(TopicBuffer):
    """Unwraps joint angles, and reports a jump for JUMP_FAULT_DURATION.

    A jump is a change that MAX_SPEED does not explain: one that exceeds limits.lead or
    limits.turn_lead, or two in a row that exceed the noise. Two publishers that disagree cause the latter.
    """

    def __init__(self, source: ObservationSource, max_age: float, limits: SafetyLimits) -> None:
        super().__init__(source, max_age)
        self._max_jump = {"m": limits.lead, "rad": limits.turn_lead}
        # The parts and units whose last change exceeded the noise.
        self._suspects: set[tuple[str, str]] = set()
        self._revolutions: dict[str, int] = {}  # added to each joint's reported angle
        self.jump_fault: Fault | None = None  # the latest
        self.jump_subjects: dict[str, None] = {}  # of all jumps so far
        self._jump_time = -math.inf

    def clear_jump_fault(self) -> None:
        self._jump_time = -math.inf

    def get_overdue_time(self, now: float) -> float:
        return math.inf if now - self._jump_time < JUMP_FAULT_DURATION else super().get_overdue_time(now)

    def find_fault(self, now: float) -> Fault | None:
        return self.jump_fault if now - self._jump_time < JUMP_FAULT_DURATION else super().find_fault(now)

    def _validate(
        self, part: str, previous: StampedSample, content: Any, capture: float, arrival: float
    ) -> Any:
        elapsed = max(capture - previous.capture_time, arrival - previous.arrival_time)
        if isinstance(self.source, JointStateConfig):
            position = self._unwrap_angle(part, content[0], previous.content[0], elapsed)
            self._check_change(part, "rad", abs(position - previous.content[0]), elapsed, arrival)
            return [position, content[1]]
        if isinstance(self.source, EndEffectorPoseConfig):
            self._check_change(part, "m", math.dist(content[:3], previous.content[:3]), elapsed, arrival)
            self._check_change(
                part, "rad", _compute_angle(content[3:], previous.content[3:]), elapsed, arrival
            )
        return content

    def _unwrap_angle(self, joint: str, reported: float, previous: float, elapsed: float) -> float:
        """Some drivers report angles in (-pi, pi]. If continuity is in doubt, the reported angle stands."""
        revolutions = round((previous - reported) / math.tau)
        is_continuous = abs(reported + revolutions * math.tau - previous) < MAX_UNWRAP_CHANGE
        if not is_continuous or (
            revolutions != self._revolutions.get(joint, 0) and elapsed > MAX_UNWRAP_INTERVAL
        ):
            revolutions = 0
        self._revolutions[joint] = revolutions
        return reported + revolutions * math.tau

    def _check_change(self, part: str, unit: str, change: float, elapsed: float, arrival: float) -> None:
        reachable = MAX_SPEED[unit] * elapsed
        key = part, unit
        if change <= reachable + NOISE[unit]:
            self._suspects.discard(key)
            return
        limit = reachable + (NOISE[unit] if key in self._suspects else self._max_jump[unit])
        self._suspects.add(key)
        if change <= limit:
            return
        topic = self.source.topic
        is_joint = isinstance(self.source, JointStateConfig)
        subject = part if is_joint else topic
        label = part if is_joint else "The pose"
        message = (
            f"{label} on {topic} jumped by {change:.3f} {unit} in {elapsed:.3f} s; "
            f"the limit is {limit:.3f} {unit}. `robot-rl doctor` shows whether two publishers disagree."
        )
        self.jump_fault = Fault(
            code=FaultCode.READING_JUMP, message=message, subject=subject, value=change, limit=limit
        )
        self.jump_subjects[self.jump_fault.subject] = None
        self._jump_time = arrival


def create_validated_streams(robot: RobotConfig) -> dict[str, ValidatedStream]:
    return {
        name: ValidatedStream(source, robot.max_age, robot.limits)
        for name, source in robot.monitored_sources.items()
    }


def _compute_angle(first: Sequence[float], second: Sequence[float]) -> float:
    """Between two unit quaternions, in rad."""
    cosine = abs(sum(a * b for a, b in zip(first, second, strict=True)))
    return 2 * math.acos(min(cosine, 1.0))
