"""Moves the arm to the home pose of robot.yaml."""

from robot_datasets.spec import CLOSED, OPEN
from robot_rl.robot.config.limits import HomePose
from robot_rl.robot.ipc.messages import NodeTransport
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.operator_events import OperatorEventHandler
from robot_rl.robot.runtime.safety_client import SafetyClient
from robot_rl.robot.runtime.status_reporter import EpisodeStatusReporter

HOMING_TIMEOUT = 60.0  # s, in the robot's time
GRIPPER_COMMANDS = {"open": OPEN, "closed": CLOSED}


class HomingRoutine:
    """Requests homing, whose motion the safety node computes."""

    def __init__(
        self,
        home_pose: HomePose | None,
        transport: NodeTransport,
        safety: SafetyClient,
        policy: InterventionPolicy,
        event_handler: OperatorEventHandler,
        reporter: EpisodeStatusReporter,
    ) -> None:
        self.home_pose = home_pose
        self._transport = transport
        self._safety = safety
        self._policy = policy
        self._event_handler = event_handler
        self._reporter = reporter

    def move_home(self) -> None:
        """Return at the home pose, or on a stop, teleoperation, `finish` or HOMING_TIMEOUT.

        Does nothing if there is no home pose.
        """
        if self.home_pose is None:
            return
        previous_phase = self._reporter.status.phase
        deadline = self._transport.get_robot_time() + HOMING_TIMEOUT
        self._reporter.update_status(phase="homing")
        if self._move_arm(deadline):
            self._move_gripper(self.home_pose)
        self._reporter.update_status(phase=previous_phase)

    def _move_arm(self, deadline: float) -> bool:
        """Returns whether the arm reached the home pose."""
        while True:
            is_cancelled = "finish" in self._event_handler.process_events(("finish",))
            if is_cancelled:
                self._reporter.send_result("finish", "Homing is cancelled.")
            if not self._safety.status.armed or any(self._policy.teleop_input.axes) or is_cancelled:
                self._reporter.log_status("Homing was interrupted by a stop, teleoperation or `finish`.")
                return False
            if self._transport.get_robot_time() > deadline:
                self._reporter.log_status(
                    f"The arm did not reach the home pose within {HOMING_TIMEOUT:g} s. Check for a collision."
                )
                return False
            self._safety.run_period("home")
            if self._safety.is_acknowledged and self._safety.status.at_home:
                return True

    def _move_gripper(self, home_pose: HomePose) -> None:
        self._policy.gripper_command = GRIPPER_COMMANDS.get(home_pose.gripper, self._policy.gripper_command)
        self._safety.run_period("move", self._policy.get_operator_action())
