"""A mock six-joint robot for the ROS benchmarks, which launches the nodes and acts as their operator."""

import json
import signal
import subprocess
import sys
import time
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

import robot_rl
from benchmarks.support.cli_process import build_launch_command
from benchmarks.support.network_namespace import isolate_ros
from robot_datasets import Controller, Frame, Recorder, Step
from robot_rl.robot.config.command_interfaces import JointTrajectoryCommand, build_header_fields
from robot_rl.robot.config.robot_config import load_robot
from robot_rl.robot.ipc.messages import SafetyState
from ros_nodes.transport.message_builder import import_ros_type
from ros_nodes.transport.polling_node import PollingNode, TopicProfile

JOINT_COUNT = 6
JOINT_NAMES = [f"joint_{index}" for index in range(JOINT_COUNT)]
COMMAND_TOPIC = "/arm/joint_trajectory"
NAMESPACE = "/robot_rl/rig"


class LatencyRig:
    """Publishes joint states, records when commands arrive, and arms and starts one episode."""

    def __init__(
        self, node: PollingNode, directory: Path, rate_hz: float, episode_seconds: float, observations: dict
    ) -> None:
        """`observations` are added to the joints in robot.yaml, which is written to `directory`."""
        self.node = node
        self.directory = directory
        self.command_arrival_times = array("d")  # on the monotonic clock
        self.is_episode_running = False
        self.lost_tick_count = 0  # from the latest status
        self._has_episode_started = False
        self._joint_positions = [0.0] * JOINT_COUNT
        self._log_path = directory / "log"
        self._robot_path = directory / "robot.yaml"
        robot_config = _build_robot_config(rate_hz, episode_seconds, observations)
        self._robot_path.write_text(yaml.safe_dump(robot_config, sort_keys=False))

        self._publish_joint_state = node.create_publisher("/joint_states", "sensor_msgs/msg/JointState", 10)
        command_profile = TopicProfile(JointTrajectoryCommand.message_type)
        node.subscribe(COMMAND_TOPIC, command_profile, self._handle_command, urgent=True)
        self._trigger_type = import_ros_type("std_srvs/srv/Trigger")
        self._arm_client = node.rclpy_node.create_client(self._trigger_type, f"{NAMESPACE}/arm")
        self._start_client = node.rclpy_node.create_client(self._trigger_type, f"{NAMESPACE}/start")
        status_profile = TopicProfile("std_msgs/msg/String")
        node.subscribe(f"{NAMESPACE}/status", status_profile, self._handle_status, urgent=False)

    def publish_joints(self) -> None:
        """Publish the latest commanded positions: the mock arm has no tracking error."""
        state = {"name": JOINT_NAMES, "position": self._joint_positions, "velocity": [0.0] * JOINT_COUNT}
        self._publish_joint_state(build_header_fields(time.time()) | state)

    def train_policy(self) -> Path:
        """Train and export a policy of the default size on random data. Only its latency matters."""
        spec = load_robot(self._robot_path).spec
        rng = np.random.default_rng(0)
        frames = [Frame({"joints": rng.normal(size=2 * JOINT_COUNT)}, index) for index in range(100)]
        demo_directory = self.directory / "demos"
        with Recorder(demo_directory, spec).episode(frames[0]) as writer:
            for frame in frames[1:]:
                action = rng.uniform(spec.low, spec.high)
                writer.append(Step(action, action, Controller.SCRIPT, frame))
        return robot_rl.train("bc", self.directory / "run", data=demo_directory, steps=10, device="cpu")

    @contextmanager
    def launch_nodes(self, mode: str, **arguments: object) -> Iterator[subprocess.Popen]:
        """Run the launch `mode` for one episode, and yield its process. Exit with its log if it fails."""
        command = build_launch_command(mode, {"robot": self._robot_path, "episodes": 1, **arguments})
        with self._log_path.open("w") as log_file, subprocess.Popen(command, stderr=log_file) as process:
            try:
                yield process
            finally:
                process.send_signal(signal.SIGINT)
        if process.returncode:
            sys.exit(self._log_path.read_text())

    def _handle_command(self, trajectory: Any) -> None:
        self.command_arrival_times.append(self.node.arrival_time)
        self._joint_positions = list(trajectory.points[0].positions)

    def _handle_status(self, message: Any) -> None:
        status = json.loads(message.data)
        safety = status["safety"]  # a section is None while its node is not publishing
        session = status["session"]
        phase = session["phase"] if session else None
        self.is_episode_running = phase == "running"
        self._has_episode_started |= self.is_episode_running
        if session:
            self.lost_tick_count = session["lost_ticks"]
        if safety and safety["stop_fault"]:
            self._abort(f"The safety node stopped the arm with the fault {safety['stop_fault']['code']}")
        if phase != "waiting":
            return
        # The launch exits after one complete episode, so it only waits again after an interrupted one.
        if self._has_episode_started:
            self._abort("The episode was interrupted")
        if safety:
            client = self._start_client if SafetyState(safety["state"]).is_armed else self._arm_client
            client.call_async(self._trigger_type.Request())

    def _abort(self, cause: str) -> None:
        sys.exit(f"{cause}:\n{self._log_path.read_text()}")


@contextmanager
def open_rig(
    rate_hz: float, episode_seconds: float, observations: dict, parent_directory: Path | None = None
) -> Iterator[LatencyRig]:
    """Yield a rig on an isolated network, with a temporary directory under `parent_directory`."""
    with (
        isolate_ros(),
        TemporaryDirectory(dir=parent_directory) as directory,
        closing(PollingNode("rig")) as node,
    ):
        yield LatencyRig(node, Path(directory), rate_hz, episode_seconds, observations)


def _build_robot_config(rate_hz: float, episode_seconds: float, observations: dict) -> dict[str, Any]:
    joint_source = {"kind": "joints", "names": JOINT_NAMES, "values": ["position", "velocity"]}
    joint_limits = {name: [-3, 3] for name in JOINT_NAMES}
    return {
        "name": "rig",
        "rate_hz": rate_hz,
        "episode_seconds": episode_seconds,
        "joints": {"names": JOINT_NAMES},
        "observations": {"joints": joint_source, **observations},
        "action": {"kind": "joints", "max_turn": 0.01},
        "command": {"kind": "trajectory", "topic": COMMAND_TOPIC},
        "limits": {"joints": joint_limits, "joint_speed": 1, "joint_acceleration": 10},
    }
