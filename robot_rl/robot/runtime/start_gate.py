"""When an episode may start: the robot can move, no condition blocks it, and a trigger fires."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import numpy as np

from robot_rl.robot.faults import Fault
from robot_rl.robot.ipc.messages import NodeTransport, OperatorEvent
from robot_rl.robot.runtime.homing import HomingRoutine
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.operator_events import OperatorEventHandler
from robot_rl.robot.runtime.safety_client import SafetyClient
from robot_rl.robot.runtime.scene_reset import SceneReset
from robot_rl.robot.runtime.status_reporter import EpisodeStatusReporter
from robot_rl.robot.sensing.time_sync import TimeSynchronizer

log = logging.getLogger(__name__)


class BlockerKind(Enum):
    """What the next episode waits for."""

    LEARNER = auto()
    GOAL = auto()
    RANDOM_CONSENT = auto()


@dataclass(frozen=True)
class StartBlocker:
    """An unmet StartCondition."""

    kind: BlockerKind
    message: str  # for the operator


class StartCondition(Protocol):
    """A precondition of an episode."""

    def find_blocker(self, previous_blocker: StartBlocker | None) -> StartBlocker | None:
        """Called in each period of the wait, with the blocker that was in effect in the period before."""


class StartTrigger(Protocol):
    """Starts an episode once it is allowed."""

    max_consecutive_failures: int | None  # after which the launch fails

    def log_wait(self, is_armed: bool) -> None: ...

    def is_triggered(self, events: Sequence[OperatorEvent]) -> bool: ...

    def get_idle_action(self) -> np.ndarray | None:
        """The action between episodes, which is not recorded."""


class OperatorTrigger:
    """The operator starts each episode, and may teleoperate the arm until then."""

    max_consecutive_failures: int | None = None

    def __init__(self, policy: InterventionPolicy) -> None:
        self._policy = policy

    def log_wait(self, is_armed: bool) -> None:
        log.info("Waiting for the operator to %s.", "start" if is_armed else "arm and start")

    def is_triggered(self, events: Sequence[OperatorEvent]) -> bool:
        return "start" in events

    def get_idle_action(self) -> np.ndarray | None:
        return self._policy.get_operator_action()


class AutomaticTrigger:
    """For a policy in a simulator, where no operator would notice repeated failures."""

    max_consecutive_failures: int | None = 20

    def log_wait(self, is_armed: bool) -> None:
        pass

    def is_triggered(self, events: Sequence[OperatorEvent]) -> bool:
        return True

    def get_idle_action(self) -> np.ndarray | None:
        return None


@dataclass(frozen=True, kw_only=True)
class StartGate:
    """The phase `waiting`."""

    transport: NodeTransport
    synchronizer: TimeSynchronizer
    safety: SafetyClient
    policy: InterventionPolicy
    event_handler: OperatorEventHandler
    reporter: EpisodeStatusReporter
    homing: HomingRoutine
    scene_reset: SceneReset
    trigger: StartTrigger
    conditions: Sequence[StartCondition]  # the last one that is unmet is reported

    def wait_for_start(self) -> None:
        self.event_handler.process_events()  # rejects a `start` that came before the scene was ready
        self.reporter.update_status(phase="waiting", opinion=None)
        self.trigger.log_wait(self.safety.status.armed)
        blocker = None
        while True:
            observation_fault = self.synchronizer.find_fault(self.transport.get_robot_time())
            blocker = self._find_blocker(blocker)
            events = self.event_handler.process_events(
                ("start", "home"),
                fault=observation_fault,
                delay=blocker.message if blocker else "",
                awaits_random_consent=blocker is not None and blocker.kind is BlockerKind.RANDOM_CONSENT,
            )
            fault = observation_fault or self.safety.status.active_fault
            can_move = self.safety.status.armed and not fault
            if can_move and blocker is None and self.trigger.is_triggered(events):
                return
            for event in events:
                if event in ("start", "home") and not can_move:
                    self._reject_motion(event, fault)
                elif event == "start" and blocker:
                    self.reporter.reject_event(event, f"No episode can start. {blocker.message}")
                elif event == "home":
                    self._handle_home_event()
            if not self.safety.status.armed:  # or the gripper would move unexpectedly on arming
                self.policy.gripper_command = None
            self.scene_reset.run_idle_period(self.trigger.get_idle_action())

    def _find_blocker(self, previous_blocker: StartBlocker | None) -> StartBlocker | None:
        blocker = None
        for condition in self.conditions:
            blocker = condition.find_blocker(previous_blocker) or blocker
        return blocker

    def _reject_motion(self, event: OperatorEvent, fault: Fault | None) -> None:
        self.reporter.reject_event(event, f"The arm cannot move. {fault or self.safety.status.reason}")

    def _handle_home_event(self) -> None:
        if self.homing.home_pose is None:
            self.reporter.reject_event("home", "robot.yaml has no `home`.")
            return
        self.reporter.send_result("home", "The arm is moving to the home pose.")
        self.homing.move_home()
