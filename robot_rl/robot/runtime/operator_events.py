"""The operator's events in the policy node. The safety node handles `arm` and `stop`."""

from collections.abc import Sequence
from typing import Any

from robot_datasets import UserError
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.ipc.messages import NodeTransport, OperatorEvent
from robot_rl.robot.recording.recorder_commands import DiscardEpisode, SaveSnapshot, UndoEdit
from robot_rl.robot.recording.recorder_proxy import RecorderProxy
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.status_reporter import EpisodeStatusReporter
from robot_rl.robot.sensing.time_sync import TimeSynchronizer

PHASE_EVENTS = ("start", "finish", "home")
DATASET_EVENTS = ("undo", "discard", "snapshot")


class OperatorEventHandler:
    """Executes the events whose meaning does not depend on the episode phase."""

    def __init__(
        self,
        robot: RobotConfig,
        transport: NodeTransport,
        synchronizer: TimeSynchronizer,
        policy: InterventionPolicy,
        recorder: RecorderProxy,
        reporter: EpisodeStatusReporter,
    ) -> None:
        self.has_random_consent = False
        self._robot = robot
        self._transport = transport
        self._synchronizer = synchronizer
        self._policy = policy
        self._recorder = recorder
        self._reporter = reporter

    def process_events(
        self, accepted_events: Sequence[OperatorEvent] = (), **status_changes: Any
    ) -> list[OperatorEvent]:
        """Execute the pending events, then apply `status_changes`. Returns all the events.

        Of PHASE_EVENTS, the caller responds to those in `accepted_events`, and the others are rejected here.
        The caller also executes a `discard` of the running episode.
        """
        # The wait for this tick does not count towards an event's age.
        events = self._transport.message_cache.pop_events(
            self._transport.get_monotonic_time() - self._robot.period
        )
        for event in events:
            if event not in accepted_events:
                self._handle_event(event)
        self._reporter.update_status(**status_changes)
        return events

    def _handle_event(self, event: OperatorEvent) -> None:
        phase = self._reporter.status.phase
        if event in PHASE_EVENTS:
            message = f"`{event}` does not apply in the phase {phase!r}."
            self._reporter.send_result(event, message, success=False)
        elif event in DATASET_EVENTS and not self._recorder.has_dataset:
            message = f"`{event}` needs a dataset, and this launch has none."
            self._reporter.send_result(event, message, success=False)
        elif event == "undo":
            self._recorder.send_command(UndoEdit())
        elif event == "discard" and phase != "running":
            self._recorder.send_command(DiscardEpisode())
        elif event == "snapshot":
            self._save_snapshot()
        elif event == "allow_random":
            self._allow_random_actions()
        else:
            self._policy.handle_gripper_event(event)

    def _save_snapshot(self) -> None:
        try:
            frame = self._synchronizer.get_frame(self._transport.get_robot_time())
            observation = self._robot.spec.validate_observation(frame.observation)
        except UserError as error:
            self._reporter.reject_event("snapshot", f"No snapshot was saved. {error}")
            return
        self._recorder.send_command(SaveSnapshot(stamp=frame.stamp), observation)

    def _allow_random_actions(self) -> None:
        if self._reporter.status.awaits_random_consent:
            self.has_random_consent = True
            self._reporter.send_result("allow_random", "Random actions are allowed.")
        else:
            message = "No episode is waiting for consent to random actions."
            self._reporter.send_result("allow_random", message, success=False)
