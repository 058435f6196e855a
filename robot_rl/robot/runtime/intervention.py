"""Selects the source of each action: the operator during an intervention, and otherwise a policy."""

import numpy as np

from robot_datasets import Controller, Observation
from robot_datasets.spec import CLOSED, OPEN
from robot_rl.control.rollout import (
    Policy,
    discard_policy_chunk,
    get_stop_after_success,
    get_success_probability,
    reset_policy,
)
from robot_rl.robot.config.command_interfaces import COMMAND_TIMEOUT_PERIODS
from robot_rl.robot.config.robot_config import AXES, RobotConfig
from robot_rl.robot.ipc.messages import NodeTransport, OperatorEvent, TeleopInput

RANDOM_SPEED_FRACTION = 0.25  # of the speed limits


class InterventionPolicy:
    """Wraps a policy, which the operator can override at any step. Without one, it is teleoperation.

    With `slows_random_actions`, random actions are scaled to RANDOM_SPEED_FRACTION and do not move the
    gripper.
    """

    def __init__(
        self,
        robot: RobotConfig,
        transport: NodeTransport,
        policy: Policy | None,
        *,
        slows_random_actions: bool = False,
    ) -> None:
        self.policy = policy
        self.controller = Controller.OPERATOR  # of the latest action
        self.gripper_command: float | None = None  # None until the operator or the policy sets one
        self._robot = robot
        self._transport = transport
        self._teleop_matrix = _compute_teleop_matrix(robot)
        self._random_scale = _compute_random_scale(robot) if slows_random_actions else None

    @property
    def teleop_input(self) -> TeleopInput:
        """The latest input. After a timeout it commands no motion, and does not end an intervention."""
        cache = self._transport.message_cache
        teleop_input = cache.get_latest(TeleopInput) or TeleopInput()
        age = self._transport.get_monotonic_time() - cache.get_send_time(TeleopInput)
        if age > COMMAND_TIMEOUT_PERIODS * self._robot.period:
            return TeleopInput(engaged=teleop_input.engaged)
        return teleop_input

    @property
    def success_probability(self) -> float | None:
        """For the latest observation, if the policy has a success classifier."""
        return get_success_probability(self.policy)

    @property
    def stop_after_success(self) -> int | None:
        return get_stop_after_success(self.policy)

    @property
    def success(self) -> float | None:
        """For Rollout. The classifier ends no episode while the operator intervenes or labels frames."""
        teleop_input = self.teleop_input
        if teleop_input.engaged or teleop_input.success or teleop_input.failure:
            return None
        return self.success_probability

    def handle_gripper_event(self, event: OperatorEvent) -> None:
        """Other events are ignored."""
        if event == "open":
            self.gripper_command = OPEN
        elif event == "close":
            self.gripper_command = CLOSED
        elif event == "toggle":
            is_open = (self.gripper_command or OPEN) < 0
            self.gripper_command = CLOSED if is_open else OPEN

    def get_operator_action(self) -> np.ndarray:
        """Shape (action_size,), in the spec's units."""
        delta = self._teleop_matrix @ self.teleop_input.axes
        if not self._robot.gripper:
            return delta
        return np.append(delta, OPEN if self.gripper_command is None else self.gripper_command)

    def reset(self) -> None:
        reset_policy(self.policy)

    def discard_chunk(self) -> None:
        discard_policy_chunk(self.policy)

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        # The policy also runs during an intervention, so that its frame stack is current afterwards.
        action = self.policy(observation, rng) if self.policy else None
        if self.policy is None or action is None or self.teleop_input.engaged:
            self.discard_chunk()
            self.controller = Controller.OPERATOR
            return self.get_operator_action()
        self.controller = self.policy.controller
        if self.controller is Controller.RANDOM and self._random_scale is not None:
            delta_size = len(self._random_scale)
            delta = action[:delta_size] * self._random_scale
            return np.concatenate([delta, self.get_operator_action()[delta_size:]])
        if self._robot.gripper:
            self.gripper_command = float(np.clip(action[-1], OPEN, CLOSED))
        return action


def _compute_teleop_matrix(robot: RobotConfig) -> np.ndarray:
    """Shape (delta_size, 6). Maps the teleoperation axes to the action without the gripper."""
    matrix = np.zeros((len(robot.motion_actions), len(AXES)))
    for row, dimension, signed_axis in zip(
        matrix, robot.motion_actions, robot.teleop.axes or AXES, strict=False
    ):
        axis = signed_axis.removeprefix("-")
        if axis in AXES:
            row[AXES.index(axis)] = dimension.high if axis == signed_axis else -dimension.high
    return matrix


def _compute_random_scale(robot: RobotConfig) -> np.ndarray:
    """Shape (delta_size,). Scales each action bound to RANDOM_SPEED_FRACTION of the maximum speed."""
    limits = robot.limits
    if robot.action.kind == "hand":  # these limits apply to the norm of three axes
        max_speeds = np.repeat([limits.speed or np.inf, limits.turn_speed or np.inf], 3) / np.sqrt(3)
    else:
        max_speeds = np.full(len(robot.motion_actions), limits.joint_speed or np.inf)
    bounds = np.array([dimension.high for dimension in robot.motion_actions])
    return RANDOM_SPEED_FRACTION * np.minimum(1, max_speeds[: len(bounds)] * robot.period / bounds)
