"""The safety node's logic against an arm model, on a clock that the test advances."""

import math
from collections import deque
from pathlib import Path

import numpy as np

from robot_rl.robot.config.robot_config import load_robot
from robot_rl.robot.ipc.messages import ActionRequest, MessageCache, TeleopInput
from robot_rl.robot.safety.supervisor import SafetySupervisor
from ros_nodes.hardware.simulated_arm import SimAutoArmer, get_twist_stall_allowance
from tests.support.arm_model import ROS_EPOCH, ArmModel, compute_rotation, decode_command
from tests.support.robots import CARTESIAN_ARM, JOINT_ARM, create_robot

SENSOR_INTERVAL = 0.01
ROBOTS = {
    "trajectory": JOINT_ARM,
    "forward": JOINT_ARM | {"command": {"kind": "forward", "topic": "/commands"}},
    "pose": CARTESIAN_ARM,
    "twist": CARTESIAN_ARM | {"command": {"kind": "twist", "topic": "/twist"}},
}


def read_shipped_robot(name):
    return load_robot(Path(__file__).parents[2] / f"launch/robots/{name}.yaml").model_dump()


UR5E = read_shipped_robot("ur5e")
SHIPPED_ROBOTS = {
    "trajectory": UR5E,
    "forward": UR5E | {"command": {"kind": "forward", "topic": "/commands"}},
    "pose": read_shipped_robot("franka"),
    "twist": read_shipped_robot("ur5e_servo"),
}


class SafetyFixture:
    """Runs a supervisor as the safety node does. It starts armed."""

    def __init__(self, description, *, lag=0.0, **overrides):
        self.robot = create_robot(description, **overrides)
        self.message_cache = MessageCache()
        self.supervisor = SafetySupervisor(
            self.robot,
            self.message_cache,
            ["recorder"],
            twist_stall_allowance=get_twist_stall_allowance(self.robot),
        )
        self._auto_armer = SimAutoArmer(self.supervisor, self.message_cache) if self.robot.sim else None
        self.arm = ArmModel(self.robot, lag)
        self.now = 0.0
        self.silent_sources = set()  # of the monitored sources, and "recorder"
        self.sensor_delays = {}  # in seconds, by source
        self.has_stamps = True
        self.reports_reference = False  # as a trajectory controller does on controller_state
        self.corrupt_reading = lambda name, message: [message]  # the messages that arrive for a true one
        self.commands = []
        self.gripper_commands = []
        self.results = []
        self.status = self.supervisor.get_status()
        self._sensor_time = 0.0
        self._request_time = 0.0
        self._tick = 0
        self._messages = {name: deque() for name in self.supervisor.streams}
        self.run(0.02)
        self.send_event("arm")

    @property
    def stop_code(self):
        return self.status.stop_fault and self.status.stop_fault.code.value

    def send_event(self, event, age=0.0):
        self.message_cache.add_message(TeleopInput(events=(event,)), self.now - age)
        self.update()

    def run(self, seconds, move=None, *, interval=None, mode="move", gripper_command=None):
        """With a `move`, a request every `interval` seconds, by default the control period."""
        end_time = self.now + seconds - 1e-9
        self._request_time = max(self._request_time, self.now)
        while self.now < end_time:
            if move is not None and self.now >= self._request_time - 1e-9:
                self._request_time += interval or self.robot.period
                self.send_request(move, mode, gripper_command)
            self.update()
            times = [self._sensor_time, self.supervisor.get_next_update_time(), end_time + 1e-9]
            next_time = max(min(*times, math.inf if move is None else self._request_time), self.now + 1e-6)
            self.arm.advance(next_time, next_time - self.now)
            self.now = next_time

    def request_motion(self, seconds, *fractions, **options):
        """Request these fractions of the largest moves, and zero for the rest."""
        bounds = [move.high for move in self.robot.motion_actions]
        self.run(
            seconds, np.pad(np.array(fractions, float), (0, len(bounds) - len(fractions))) * bounds, **options
        )

    def send_request(self, move, mode="move", gripper_command=None):
        self._tick += 1
        self.message_cache.add_message(
            ActionRequest(
                tick=self._tick, time=self.now, mode=mode, delta=tuple(move), gripper_command=gripper_command
            ),
            self.now,
        )

    def update(self):
        self.deliver_readings()
        output = self.supervisor.update(self.now, self.now)
        if self._auto_armer:
            self._auto_armer.arm_if_resetting()
        self.status = self.supervisor.get_status()
        self.results += output.results
        if output.gripper_command is not None:
            self.gripper_commands.append((self.now, output.gripper_command))
        if output.setpoint:
            self.commands.append(decode_command(self.robot, output.setpoint, self.now))
            self.arm.send_command(self.commands[-1], self.now)

    def deliver_readings(self):
        if "recorder" not in self.silent_sources:
            self.supervisor.watchdog.last_seen_times["recorder"] = self.now
        if self.now < self._sensor_time - 1e-9:
            return
        self._sensor_time = self.now + SENSOR_INTERVAL
        if self.reports_reference:
            self.supervisor.commander.set_controller_reference(self.arm.reference, self.now)
        for name, stream in self.supervisor.streams.items():
            queue = self._messages[name]
            queue.append((self.now, self.arm.create_message(name, (ROS_EPOCH + self.now) * self.has_stamps)))
            while queue and queue[0][0] <= self.now - self.sensor_delays.get(name, 0) + 1e-9:
                for message in self.corrupt_reading(name, queue.popleft()[1]):
                    if name not in self.silent_sources:
                        stream.add_message(message, self.now, ROS_EPOCH + self.now)

    def get_targets(self):
        return np.array([command.values for command in self.commands])

    def get_rest_time(self):
        """When the controller's reference reaches the last target."""
        command = self.commands[np.diff(self.get_targets(), axis=0).any(1).nonzero()[0][-1] + 1]
        return command.time + command.duration


def assert_commands_keep_limits(robot, commands):
    """The invariant, from the messages alone. `commands` are one uninterrupted sequence."""
    limits = robot.limits
    interval = robot.period / max(1, round(robot.command.rate_hz * robot.period))
    times = np.array([command.time for command in commands])
    values = np.array([command.values for command in commands])
    if robot.command.kind == "twist":
        steps = values * interval
    else:
        steps = np.diff(values, axis=0, prepend=values[:1])
        low, high = (
            limits.workspace.bounds
            if robot.action.kind == "hand"
            else limits.get_joint_bounds(robot.joint_names)
        )
        assert (values >= np.minimum(low, values[0]) - 1e-9).all()
        assert (values <= np.maximum(high, values[0]) + 1e-9).all()
    if robot.command.kind == "pose":
        orientations = [command.orientation for command in commands]
        rotations = list(map(compute_rotation, [orientations[0], *orientations], orientations))
        steps = np.hstack([steps, rotations])
    groups = [(steps, np.inf, limits.joint_speed, limits.joint_acceleration)]
    if robot.action.kind == "hand":
        groups = [
            (steps[:, :3], 2, limits.speed, limits.acceleration),
            (steps[:, 3:], 2, limits.turn_speed, limits.turn_acceleration),
        ]
    # The last command expires in a silence, and so the next must start from rest.
    is_continuous = np.diff(times, prepend=-np.inf) <= 1.5 * robot.period + 1e-6
    for offsets, norm, speed, acceleration in groups:
        distances = np.linalg.norm(offsets, norm, axis=1)
        assert distances.max() <= speed * interval * (1 + 1e-6)
        previous = np.roll(offsets, 1, axis=0) * is_continuous[:, None]
        step_changes = np.linalg.norm(offsets - previous, norm, axis=1)
        assert step_changes.max() <= acceleration * interval**2 * (1 + 1e-6) + 1e-12
        # Between any two commands, the path is no longer than the speed limit allows in that time.
        surplus = np.cumsum(distances) - distances - speed * times
        assert (surplus - np.minimum.accumulate(surplus)).max() <= speed * interval / 2 + 1e-6
