"""The messages between the nodes of one launch, and the transport that carries them.

All nodes run on one machine, so a message's age is measured on the monotonic clock that they share. Sensors
and ticks use the robot's time, which is the same clock unless a simulator publishes /clock.

The field names of the status models are the keys of the JSON on the `status` topic, except INTERNAL_FIELDS.
"""

import math
from collections import deque
from enum import Enum
from typing import Annotated, Literal, Protocol, TypeVar, cast

from pydantic import Field

from robot_rl.config_loading import StrictModel
from robot_rl.robot.faults import Fault

OperatorEvent = Literal[
    "arm",
    "stop",
    "start",
    "finish",
    "discard",
    "snapshot",
    "undo",
    "home",
    "allow_random",
    "open",
    "close",
    "toggle",
]
EpisodePhase = Literal["resetting", "waiting", "running", "homing", "ended"]
# "release" requests no commands, and that the next move starts from the pose that is measured then.
RequestMode = Literal["move", "home", "release"]
Normalized = Annotated[float, Field(ge=-1, le=1)]
TeleopAxes = tuple[Normalized, Normalized, Normalized, Normalized, Normalized, Normalized]
MessageT = TypeVar("MessageT", bound=StrictModel)

MAX_EVENT_AGE = 0.5  # s. An older button press no longer reflects the operator's intent
RANDOM_POLICY_ID = "random"  # `SyncStatus.policy` while the learner requests random actions
INTERNAL_FIELDS = {"tick", "time", "applied", "is_commanding", "handled", "initial_file_count"}


class TeleopInput(StrictModel):
    """The state of the operator's controls, from the teleop node."""

    axes: TeleopAxes = (0, 0, 0, 0, 0, 0)  # in the order of robot_config.AXES
    engaged: bool = False  # the operator has control
    success: bool = False  # the success label button is down
    failure: bool = False  # the failure label button is down, which overrides the success classifier
    events: Annotated[tuple[OperatorEvent, ...], Field(max_length=64)] = ()
    fault: Fault | None = None  # a device that the operator relies on has timed out


class EventResult(StrictModel):
    """From the node that executed or rejected an operator's event."""

    event: OperatorEvent
    success: bool
    message: str


class ActionRequest(StrictModel):
    """From the policy node to the safety node, once in each control period."""

    tick: int
    time: float  # s, in the robot's time
    mode: RequestMode
    delta: tuple[float, ...] = ()  # the action without the gripper
    gripper_command: Normalized | None = None  # None sends no gripper command


class SafetyState(str, Enum):
    """The states of the safety node. docs/concepts/safety.md describes the transitions."""

    DISARMED = "disarmed"  # never armed. No commands
    ARMED = "armed"
    HOLDING = "holding"  # braking or at rest, until the active fault clears
    STOPPING = "stopping"  # braking, and then returning the target to a blocked arm
    STOPPED = "stopped"  # no commands until it is armed again

    @property
    def is_armed(self) -> bool:
        return self is SafetyState.ARMED or self is SafetyState.HOLDING


class SafetyStatus(StrictModel):
    """The safety node's status, which acknowledges the request `tick`."""

    state: SafetyState = Field(
        default=SafetyState.DISARMED,
        description="The state of the safety node: disarmed, armed, holding, stopping or stopped.",
    )
    stop_fault: Fault | None = Field(
        default=None, description="The fault that caused the state stopping or stopped."
    )
    active_fault: Fault | None = Field(
        default=None, description="The fault that currently holds the arm or prevents arming."
    )
    is_commanding: bool = Field(
        default=False, description="False once no further setpoint can follow from earlier requests."
    )
    tick: int = Field(default=-1, description="The tick of the last acknowledged request.")
    time: float = Field(default=0.0, description="The robot's time of that request, in seconds.")
    applied: tuple[float, ...] = Field(
        default=(), description="That request's action after the limits, without the gripper."
    )
    grip: float | None = Field(
        default=None, description="The gripper command in effect, from -1 (open) to 1 (closed), if any."
    )
    at_home: bool = Field(default=False, description="Whether a homing request has reached the home pose.")

    @property
    def armed(self) -> bool:
        return self.state.is_armed

    @property
    def reason(self) -> str:
        """The text of the `status` key `reason`: why the robot is not armed. Empty while it is armed."""
        if self.armed:
            return ""
        return str(self.stop_fault or "Not armed yet.")


class OnlineTrainingStatus(StrictModel):
    """The policy version, and statistics of the last 10 episodes of online training."""

    version: int | None = Field(
        default=None, description="The version of the loaded policy: 0 for random actions, null for none."
    )
    solved: int = Field(default=0, description="The number of successes in the last 10 episodes.")
    judged: int = Field(
        default=0,
        description="How many of those episodes the simulator, the operator or the classifier has scored.",
    )
    takeover: float = Field(
        default=0.0, description="The fraction of those episodes' steps that were interventions."
    )


class EpisodeStatus(StrictModel):
    """The policy node's status."""

    phase: EpisodePhase = Field(
        default="resetting", description="The episode phase: resetting, waiting, running, homing or ended."
    )
    note: str = Field(default="", description="The policy node's latest message for the operator.")
    fault: Fault | None = Field(
        default=None, description="The fault of an observation topic, as last checked between episodes."
    )
    awaits_random_consent: bool = Field(
        default=False,
        description="Whether the next episode has random actions, and requires the event `allow_random`.",
    )
    episodes: int = Field(default=0, description="The number of episodes of this launch that were completed.")
    lost_ticks: int = Field(
        default=0, description="The number of control periods within episodes that produced no step."
    )
    opinion: float | None = Field(
        default=None, description="The success classifier's probability for the latest frame, if any."
    )
    practice: OnlineTrainingStatus | None = Field(
        default=None, description="The statistics of online training. Null in other launches."
    )
    delay: str = Field(
        default="", description="The text of the condition that blocks the next episode. Empty if none does."
    )


class RecorderStatus(StrictModel):
    """The recorder node's status."""

    initial_file_count: int = Field(default=0, description="The number of files in the dataset at launch.")
    handled: int = Field(default=0, description="The number of recorder commands that were executed.")
    finished: int = Field(
        default=0, description="The number of completed episodes of this launch that were not discarded."
    )
    episodes: int = Field(default=0, description="The number of episodes in the dataset.")
    steps: int = Field(default=0, description="The number of transitions in the dataset.")
    sealed: int = Field(
        default=0, description="The number of files that are committed for upload in online training."
    )
    examples: int = Field(default=0, description="The number of success examples in the dataset.")
    note: str = Field(default="", description="The recorder's latest message for the operator.")


class SyncStatus(StrictModel):
    """The status of the node `courier`, which exchanges files with the workstation."""

    problem: str = Field(
        default="The connection is starting.",
        description="Why the workstation is not connected. Empty while it is.",
    )
    note: str = Field(default="", description="The latest message about a rejected episode or policy.")
    policy: str = Field(
        default="",
        description='The newest policy\'s digest, "random" for random actions, or empty if there is none.',
    )
    target: int = Field(
        default=0, description="The step count of the robot's dataset at which it waits for the learner."
    )
    wanted: int = Field(default=0, description="The total number of environment steps of the run.")
    learned: int = Field(default=0, description="The number of steps that the learner has trained on.")
    sent: int = Field(default=0, description="The number of episode files that were uploaded.")
    unsent: int = Field(default=0, description="The number of episode files that await upload.")
    enough: bool = Field(default=False, description="Whether the workstation has all the steps of the run.")


class SimResetRequest(StrictModel):
    """From the policy node to a simulator."""

    seed: int


class SimGroundTruth(StrictModel):
    """From a simulator: the state that hardware would not report."""

    seed: int
    reward: float = 0.0
    success: bool | None = None
    terminated: bool = False
    scripted_action: tuple[float, ...] = ()  # of the scripted policy in the current state


class MessageCache:
    """The latest message of each type, and the operator's events in order. Times are monotonic."""

    def __init__(self) -> None:
        self._messages: dict[type, StrictModel] = {}
        self._send_times: dict[type, float] = {}
        self._events: deque[tuple[OperatorEvent, float]] = deque(maxlen=256)

    def add_message(self, message: StrictModel, send_time: float) -> None:
        self._messages[type(message)] = message
        self._send_times[type(message)] = send_time
        if isinstance(message, TeleopInput):
            self._events.extend((event, send_time) for event in message.events)

    def get_latest(self, message_type: type[MessageT]) -> MessageT | None:
        return cast("MessageT | None", self._messages.get(message_type))

    def get_send_time(self, message_type: type[StrictModel]) -> float:
        """The send time of the latest message, or -inf if there is none."""
        return self._send_times.get(message_type, -math.inf)

    def pop_events(self, monotonic_time: float) -> list[OperatorEvent]:
        """Remove and return the pending events. All but stop expire after MAX_EVENT_AGE."""
        events = [
            event
            for event, send_time in self._events
            if event == "stop" or monotonic_time - send_time < MAX_EVENT_AGE
        ]
        self._events.clear()
        return events


class NodeTransport(Protocol):
    """A node's clocks and its connection to the other nodes, independent of ROS."""

    message_cache: MessageCache

    def get_robot_time(self) -> float:
        """The robot's time, in seconds."""

    def get_monotonic_time(self) -> float:
        """The monotonic time, in seconds."""

    def send_message(self, message: StrictModel) -> None:
        """Send a message once."""

    def publish_status(self, message: StrictModel) -> None:
        """Send a status if it has changed. It is repeated as this node's heartbeat."""

    def wait_for_messages(self, seconds: float, *, eager: bool = False) -> None:
        """Receive messages for at most `seconds`. If `eager`, return at any sensor's message."""
