"""The robot's part of online training: policy updates, back-pressure, and consent to random actions."""

import logging
from collections.abc import Sequence

from robot_datasets import Controller
from robot_rl.control.rollout import SUCCESS_THRESHOLD
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.ipc.messages import NodeTransport, RecorderStatus
from robot_rl.robot.recording.recorder_commands import CommitEpisodes
from robot_rl.robot.recording.recorder_proxy import RecorderProxy
from robot_rl.robot.runtime.episode_statistics import EpisodeStatistics
from robot_rl.robot.runtime.intervention import RANDOM_SPEED_FRACTION
from robot_rl.robot.runtime.online_policy import HotSwapPolicy
from robot_rl.robot.runtime.operator_events import OperatorEventHandler
from robot_rl.robot.runtime.start_gate import BlockerKind, StartBlocker
from robot_rl.robot.runtime.status_reporter import EpisodeStatusReporter

log = logging.getLogger(__name__)
RANDOM_CONSENT_BLOCKER = StartBlocker(
    BlockerKind.RANDOM_CONSENT,
    "There is no policy to start from, so the first episodes have random actions, at "
    f"{RANDOM_SPEED_FRACTION:.0%} of the speed limits. An exploring policy follows, at full speed and with "
    "the gripper. Clear the workspace, then press 'Allow random actions' or call the service allow_random.",
)


class TrainingFinished(Exception):
    """The workstation has received all the episodes of the run."""


class OnlineTrainingSession:
    """Keeps the robot in step with the learner. It is the StartCondition that the learner needs more data."""

    def __init__(
        self,
        config: LaunchConfig,
        transport: NodeTransport,
        policy: HotSwapPolicy,
        recorder: RecorderProxy,
        reporter: EpisodeStatusReporter,
    ) -> None:
        self._config = config
        self._transport = transport
        self._policy = policy
        self._recorder = recorder
        self._reporter = reporter
        self._statistics = EpisodeStatistics()

    def find_blocker(self, previous_blocker: StartBlocker | None) -> StartBlocker | None:
        """Also loads the latest policy. Raises TrainingFinished if the robot's launch has no more to do."""
        self._policy.load_latest_policy()
        self._reporter.update_status(practice=self._statistics.get_status(self._policy.version))
        recorder_status = self._recorder.get_status() or RecorderStatus()
        message = self._policy.find_wait_reason(recorder_status.steps)
        if message is None:
            return None
        if previous_blocker is None:
            self.commit_episodes()
        elif self._config.role == "robot" and self._is_upload_complete(recorder_status):
            raise TrainingFinished
        if self._config.speed > 1:
            self._pause_simulator()
        return StartBlocker(BlockerKind.LEARNER, message)

    def commit_episodes(self) -> None:
        """Release the recorded episodes for upload. The operator can no longer edit them."""
        self._recorder.send_command(CommitEpisodes())

    def add_episode(self, success: bool | None, controllers: Sequence[Controller]) -> None:
        """If `success` is None, the success classifier's last output decides, if there is one."""
        probability = self._policy.success
        if success is None and probability is not None:
            success = probability > SUCCESS_THRESHOLD
        self._statistics.add_episode(success, controllers)

    def _is_upload_complete(self, recorder_status: RecorderStatus) -> bool:
        sync_status = self._policy.sync_status
        return (
            self._recorder.is_up_to_date(recorder_status)
            and sync_status.enough
            and not sync_status.unsent
            and sync_status.sent >= recorder_status.sealed
        )

    def _pause_simulator(self) -> None:
        """Wait one period in real time. The lock-step simulator waits too, which frees the CPU to train."""
        deadline = self._transport.get_monotonic_time() + self._config.robot.period
        while (remaining_time := deadline - self._transport.get_monotonic_time()) > 0:
            self._transport.wait_for_messages(remaining_time)


class RandomConsentCondition:
    """The StartCondition that the operator has allowed random actions on a real robot."""

    def __init__(self, policy: HotSwapPolicy, event_handler: OperatorEventHandler) -> None:
        self._policy = policy
        self._event_handler = event_handler

    def find_blocker(self, previous_blocker: StartBlocker | None) -> StartBlocker | None:
        if self._policy.controller is not Controller.RANDOM or self._event_handler.has_random_consent:
            return None
        if previous_blocker is not RANDOM_CONSENT_BLOCKER:
            log.warning("%s", RANDOM_CONSENT_BLOCKER.message)
        return RANDOM_CONSENT_BLOCKER
