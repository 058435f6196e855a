"""The recorder, as the policy node sees it."""

from robot_datasets import Ending, Mark, Observation, Step
from robot_rl.robot.ipc.messages import MessageCache, RecorderStatus
from robot_rl.robot.recording.record_socket import RecorderClient
from robot_rl.robot.recording.recorder_commands import AppendStep, BeginSegment, RecorderCommand


class RecorderProxy:
    """Sends commands and tracks their execution. Without a client, it drops them."""

    def __init__(self, client: RecorderClient | None, cache: MessageCache, *, has_rewards: bool) -> None:
        self._client = client
        self._cache = cache
        self._has_rewards = has_rewards

    @property
    def has_dataset(self) -> bool:
        return self._client is not None

    def get_status(self) -> RecorderStatus | None:
        return self._cache.get_latest(RecorderStatus)

    def is_up_to_date(self, status: RecorderStatus) -> bool:
        """Whether `status` reflects every command that was sent."""
        return self._client is None or status.handled == self._client.command_count

    def send_command(self, command: RecorderCommand, observation: Observation | None = None) -> None:
        if self._client:
            self._client.send_command(command, observation or {})

    def send_step(self, step: Step, label: Mark, end_reason: Ending | None, *, follows_gap: bool) -> None:
        """After a gap, the transition is dropped and its frame starts a new segment."""
        if not self._client:
            return
        command: RecorderCommand
        if follows_gap:
            command = BeginSegment(stamp=step.frame.stamp, end_reason=end_reason)
        else:
            command = AppendStep(
                stamp=step.frame.stamp,
                label=label,
                action=step.action.tolist(),
                commanded=step.commanded.tolist(),
                controller=step.controller,
                reward=step.reward if self._has_rewards else None,
                end_reason=end_reason,
            )
        self._client.send_command(command, step.frame.observation)
