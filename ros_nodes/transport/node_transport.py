"""A node's connection to its launch: the launch configuration, internal topics, sensors and the launcher."""

import gc
import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robot_datasets import UserError
from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.faults import Fault
from robot_rl.robot.ipc.messages import MessageCache, SimGroundTruth
from robot_rl.robot.sensing.topic_buffer import TopicBuffer
from ros_nodes.transport.polling_node import PollingNode, ShutdownRequested, TopicProfile
from ros_nodes.transport.sensor_subscriptions import SensorSubscriptions

log = logging.getLogger(__name__)
MessageT = TypeVar("MessageT", bound=StrictModel)

STRING_MESSAGE_TYPE = "std_msgs/msg/String"
QUEUE_DEPTH = 32
MAX_WAIT = 0.005  # s. It is also the resolution of a sensor message's arrival time
STARTUP_TIMEOUT = 8.0  # Fast DDS announces a node every 3 s, and an announcement can be missed

# Process states in /proc/PID/stat.
EXITED_STATES = (b"Z", b"X")
STOPPED_STATES = (b"T", b"t")


class SensorStartupError(UserError):
    """A sensor topic had no valid message within the startup timeout."""


class MissingLaunchConfigError(UserError):
    """A node was started without the parameter that a launch file sets."""


class RosNodeTransport:
    """Implements `NodeTransport` with one String topic for each message type.

    A message is the monotonic time at which it was sent, a space, and its JSON.
    """

    def __init__(
        self,
        node: PollingNode,
        launch_config: LaunchConfig,
        published_types: Sequence[type[StrictModel]],
        max_wait: float = MAX_WAIT,
    ) -> None:
        self.node = node
        self.launch_config = launch_config
        self.message_cache = MessageCache()
        self.sensors = SensorSubscriptions(node)
        self.launcher_last_seen_time = -math.inf  # monotonic
        self._publishers = {
            message_type: node.create_publisher(
                self._get_topic(message_type), STRING_MESSAGE_TYPE, QUEUE_DEPTH
            )
            for message_type in published_types
        }
        self._max_wait = max_wait
        self._status: StrictModel | None = None
        self._next_heartbeat_time = math.inf
        self._next_launcher_check_time = -math.inf

    def get_robot_time(self) -> float:
        """Robot time, in seconds."""
        return self.node.get_robot_time()

    def get_monotonic_time(self) -> float:
        """Monotonic time, in seconds."""
        return time.monotonic()

    def cache_messages(self, *message_types: type[StrictModel], urgent: bool = False) -> None:
        """Keep the latest message of each type in the message cache."""
        for message_type in message_types:
            self._subscribe_to_type(message_type, partial(self._cache_message, message_type), urgent=urgent)

    def add_message_callback(
        self, message_type: type[MessageT], callback: Callable[[MessageT], None]
    ) -> None:
        """Pass every message of this type to `callback`, not only the latest."""

        def parse_message(message: Any) -> None:
            _, _, json_text = message.data.partition(" ")
            callback(message_type.model_validate_json(json_text))

        self._subscribe_to_type(message_type, parse_message, urgent=False)

    def send_message(self, message: StrictModel) -> None:
        self._publishers[type(message)]({"data": f"{time.monotonic()} {message.model_dump_json()}"})

    def publish_status(self, message: StrictModel) -> None:
        """Set the status that is repeated as a heartbeat. A changed status is sent by the next wait."""
        if message is not self._status and message != self._status:
            self._status = message
            self._next_heartbeat_time = -math.inf

    def wait_for_messages(self, seconds: float, *, eager: bool = False) -> None:
        """Process incoming messages for at most `seconds`. If `eager`, return at any sensor message."""
        self._send_heartbeat_if_due()
        self._check_launcher()
        self.sensors.update_subscriptions()
        timeout = min(seconds, self._max_wait, self._next_heartbeat_time - time.monotonic())
        self.node.spin(timeout, eager=eager)

    def wait_for_sensors(self, streams: Collection[TopicBuffer]) -> None:
        """Subscribe, and wait up to the startup timeout for a valid message in every stream."""
        self.sensors.add_streams(streams)
        # The timeout starts once a simulator has loaded.
        while self.launch_config.robot.sim and not self.message_cache.get_latest(SimGroundTruth):
            self.wait_for_messages(MAX_WAIT)
        deadline = time.monotonic() + STARTUP_TIMEOUT
        while faults := self._find_stream_faults(streams):
            if time.monotonic() > deadline:
                causes = " ".join(dict.fromkeys(map(str, faults)))
                raise SensorStartupError(f"{causes} `robot-rl doctor ROBOT.yaml` shows how to fix it.")
            self.wait_for_messages(MAX_WAIT)
        for stream in streams:
            stream.get_value_at()  # loads the decoder before the control loop starts
        # Everything loaded so far stays alive, and a full collection of it would take tens of milliseconds.
        gc.freeze()

    def close(self) -> None:
        self._send_heartbeat_if_due()

    def _find_stream_faults(self, streams: Collection[TopicBuffer]) -> list[Fault]:
        faults = [stream.find_fault(self.get_robot_time()) for stream in streams]
        return [fault for fault in faults if fault]

    def _get_topic(self, message_type: type[StrictModel]) -> str:
        return f"{self.launch_config.ipc_prefix}/{message_type.__name__}"

    def _subscribe_to_type(
        self, message_type: type[StrictModel], callback: Callable[[Any], None], *, urgent: bool
    ) -> None:
        topic = self._get_topic(message_type)
        self.node.subscribe(
            topic, TopicProfile(STRING_MESSAGE_TYPE), callback, depth=QUEUE_DEPTH, urgent=urgent
        )

    def _cache_message(self, message_type: type[StrictModel], message: Any) -> None:
        send_time, _, json_text = message.data.partition(" ")
        self.message_cache.add_message(message_type.model_validate_json(json_text), float(send_time))

    def _send_heartbeat_if_due(self) -> None:
        if self._status and time.monotonic() >= self._next_heartbeat_time:
            self._next_heartbeat_time = time.monotonic() + self.launch_config.robot.period / 2
            self.send_message(self._status)

    def _check_launcher(self) -> None:
        """Shut down if the launcher has exited: a killed `ros2 launch` leaves its nodes running."""
        monotonic_time = time.monotonic()
        if monotonic_time < self._next_launcher_check_time:
            return
        self._next_launcher_check_time = monotonic_time + self.launch_config.robot.period / 4
        state = _read_process_state(self.launch_config.launcher_pid)
        if not state or state in EXITED_STATES:
            log.warning("The launcher, process %d, has exited.", self.launch_config.launcher_pid)
            raise ShutdownRequested
        if state not in STOPPED_STATES:
            self.launcher_last_seen_time = monotonic_time


def _read_process_state(pid: int) -> bytes | None:
    """The state letter, or None if there is no such process."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return stat.rpartition(b") ")[2][:1]


@contextmanager
def open_node(name: str, *, udp_only: bool = False) -> Iterator[PollingNode]:
    """Create a node. A shutdown request ends the block without an error."""
    with closing(PollingNode(name, udp_only=udp_only)) as node, suppress(ShutdownRequested):
        yield node


def read_launch_config(node: PollingNode) -> LaunchConfig:
    """Parse the launch configuration, which launch files pass as JSON in a parameter."""
    json_text = node.read_string_parameter("launch_config")
    if not json_text:
        raise MissingLaunchConfigError(
            "The parameter 'job' is not set. "
            "Start this node with a launch file, such as record_examples.launch.py."
        )
    return LaunchConfig.model_validate_json(json_text)


@contextmanager
def open_transport(
    name: str, *published_types: type[StrictModel], max_wait: float = MAX_WAIT, udp_only: bool = False
) -> Iterator[RosNodeTransport]:
    """Create a node that is part of a launch, and its transport."""
    with (
        open_node(name, udp_only=udp_only) as node,
        closing(RosNodeTransport(node, read_launch_config(node), published_types, max_wait)) as transport,
    ):
        yield transport
