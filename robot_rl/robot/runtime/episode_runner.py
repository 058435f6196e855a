"""The episode loop on a robot: wait for the start, run, finish, and reset the scene."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np

from robot_datasets import Controller, Ending, Mark, Step, UserError
from robot_rl.control.rollout import Policy, Rollout, SeedStream, create_episode_rng
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.faults import Fault
from robot_rl.robot.ipc.messages import NodeTransport, RecorderStatus
from robot_rl.robot.recording.record_socket import RecorderClient
from robot_rl.robot.recording.recorder_commands import BeginEpisode, DeleteEpisode, DiscardEpisode, EndEpisode
from robot_rl.robot.recording.recorder_proxy import RecorderProxy
from robot_rl.robot.runtime.control_rate import ControlRate
from robot_rl.robot.runtime.goal_subscriber import GoalSubscriber
from robot_rl.robot.runtime.homing import HomingRoutine
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.online_policy import HotSwapPolicy
from robot_rl.robot.runtime.online_training import (
    OnlineTrainingSession,
    RandomConsentCondition,
    TrainingFinished,
)
from robot_rl.robot.runtime.operator_events import OperatorEventHandler
from robot_rl.robot.runtime.robot_env import EpisodeAborted, RobotEnvironment
from robot_rl.robot.runtime.safety_client import SafetyClient
from robot_rl.robot.runtime.scene_reset import HomingReset, SceneReset, SimulatorReset
from robot_rl.robot.runtime.scoring import (
    EpisodeScore,
    EpisodeScorer,
    OperatorScorer,
    ScriptedDemoScorer,
    SimulatorScorer,
    SuccessLabelButtons,
)
from robot_rl.robot.runtime.start_gate import (
    AutomaticTrigger,
    OperatorTrigger,
    StartCondition,
    StartGate,
    StartTrigger,
)
from robot_rl.robot.runtime.status_reporter import EpisodeStatusReporter
from robot_rl.robot.sensing.time_sync import TimeSynchronizer


class RepeatedFailureError(UserError):
    """Too many consecutive episodes failed in a launch without an operator."""


class _EpisodeEnd(NamedTuple):
    success: bool | None
    is_discarded: bool


class EpisodeRunner:
    """Runs a launch's episodes. The constructor selects the start trigger, the scene reset and the scorer.

    `policy` is None for teleoperation alone, and `recorder_client` is None without a dataset.
    `publish_success` receives each probability of the policy's success classifier.
    """

    def __init__(
        self,
        config: LaunchConfig,
        transport: NodeTransport,
        synchronizer: TimeSynchronizer,
        policy: Policy | None,
        recorder_client: RecorderClient | None,
        publish_success: Callable[[float], None],
        goal_subscriber: GoalSubscriber | None = None,
    ) -> None:
        robot = config.robot
        is_training_on_hardware = config.mode == "train" and not robot.sim
        self._config = config
        self._publish_success = publish_success
        self._reporter = EpisodeStatusReporter(transport)
        self._recorder = RecorderProxy(
            recorder_client, transport.message_cache, has_rewards=robot.has_rewards
        )
        self._policy = InterventionPolicy(
            robot, transport, policy, slows_random_actions=is_training_on_hardware
        )
        self._rate = ControlRate(transport, synchronizer, robot.period)
        self._safety = SafetyClient(robot, transport, self._rate, self._policy)
        self._event_handler = OperatorEventHandler(
            robot, transport, synchronizer, self._policy, self._recorder, self._reporter
        )
        homing = HomingRoutine(
            robot.home, transport, self._safety, self._policy, self._event_handler, self._reporter
        )

        self._scorer = _select_scorer(config, policy)
        self._trigger: StartTrigger = (
            AutomaticTrigger() if robot.sim and policy else OperatorTrigger(self._policy)
        )
        self._scene_reset: SceneReset
        if robot.sim:
            self._scene_reset = SimulatorReset(transport, self._safety, self._policy)
        else:
            self._scene_reset = HomingReset(self._safety, homing)

        conditions: list[StartCondition] = [goal_subscriber] if goal_subscriber else []
        self._online_training: OnlineTrainingSession | None = None
        if isinstance(policy, HotSwapPolicy):
            self._online_training = OnlineTrainingSession(
                config, transport, policy, self._recorder, self._reporter
            )
            conditions.append(self._online_training)
            if is_training_on_hardware:
                conditions.append(RandomConsentCondition(policy, self._event_handler))
        start_gate = StartGate(
            transport=transport,
            synchronizer=synchronizer,
            safety=self._safety,
            policy=self._policy,
            event_handler=self._event_handler,
            reporter=self._reporter,
            homing=homing,
            scene_reset=self._scene_reset,
            trigger=self._trigger,
            conditions=conditions,
        )
        self._env = RobotEnvironment(
            robot, transport, synchronizer, self._safety, self._policy, self._scene_reset, start_gate
        )
        self._scores: list[EpisodeScore] = []
        self._reported_gap_fault: Fault | None = None

    def run(self) -> None:
        """Run until `config.episodes` are completed or online training finishes, and otherwise for ever."""
        failure_count = 0
        with suppress(TrainingFinished):
            for rng in self._generate_episode_rngs():
                if self._run_episode(rng):
                    failure_count = 0
                    self._scene_reset.finish_episode()
                else:
                    failure_count += 1
                if failure_count == self._trigger.max_consecutive_failures:
                    last_message = self._reporter.status.note
                    raise RepeatedFailureError(f"{failure_count} consecutive episodes failed. {last_message}")
                recorder_status = self._wait_for_recorder()
                episode_count = (
                    recorder_status.finished if recorder_status else self._reporter.status.episodes
                )
                if self._config.episodes and episode_count >= self._config.episodes:
                    return

    def close(self) -> None:
        """Log the launch's summary, and publish the phase `ended`."""
        summary = self._scorer.summarize_scores(self._scores)
        classifier_stop_count = sum(score.is_stopped_by_classifier for score in self._scores)
        if classifier_stop_count:
            summary += f" Ended by the success classifier: {classifier_stop_count}."
        summary += f" Lost ticks: {self._reporter.status.lost_ticks}."
        self._reporter.log_status(summary, phase="ended")

    def _generate_episode_rngs(self) -> Iterator[np.random.Generator]:
        """A simulator's episodes are those that `robot-rl eval` or `robot-rl collect` would run."""
        recorder_status = self._wait_for_recorder()
        seed = self._config.seed
        stream = SeedStream.ONLINE_TRAINING if self._online_training else SeedStream.COLLECTION
        for index in count():
            if recorder_status and self._config.mode != "deploy":
                yield create_episode_rng(stream, seed, recorder_status.initial_file_count, index)
            else:
                yield create_episode_rng(SeedStream.EVALUATION, seed, index)

    def _run_episode(self, rng: np.random.Generator) -> bool:
        """Returns whether the episode ran to its end and is retained. An aborted episode is a failure."""
        try:
            rollout = Rollout(self._env, self._policy, rng)  # which waits for the start
        except EpisodeAborted as error:
            self._reporter.reject_event("start", f"The episode could not start. {error}")
            return False
        episode_number = len(self._scores) + 1
        self._begin_episode(rollout, episode_number)
        success = None
        try:
            success, is_discarded = self._run_steps(rollout)
        except EpisodeAborted as error:
            self._reporter.log_status(f"Episode {episode_number} was interrupted. {error}", phase="resetting")
            self._add_score(rollout, success=False)
            return False
        finally:
            is_retained = self._scorer.is_retained(success)
            self._recorder.send_command(EndEpisode() if is_retained else DeleteEpisode())
        self._add_score(rollout, success)
        if is_discarded and is_retained:
            self._recorder.send_command(DiscardEpisode())
        elif is_discarded:
            self._reporter.send_result("discard", "The failed scripted episode is deleted.")
        self._report_end(rollout, episode_number, success)
        return is_retained

    def _begin_episode(self, rollout: Rollout, episode_number: int) -> None:
        message = f"Episode {episode_number} has started"
        online_status = self._reporter.status.practice
        if online_status and online_status.version:
            message += f" with policy {online_status.version}"
        message += "."
        self._reporter.log_status(message, phase="running")
        self._reporter.send_result("start", message)
        self._reported_gap_fault = None
        if self._online_training:
            self._online_training.commit_episodes()
        self._recorder.send_command(
            BeginEpisode(stamp=rollout.first_frame.stamp), rollout.first_frame.observation
        )

    def _run_steps(self, rollout: Rollout) -> _EpisodeEnd:
        buttons = SuccessLabelButtons()
        controllers: list[Controller] = []
        ticks_lost_between_episodes = self._rate.lost_tick_count - self._reporter.status.lost_ticks
        is_discarded = False
        for step in rollout:
            probability = self._policy.success_probability
            if probability is not None:
                self._publish_success(probability)
            lost_ticks = self._rate.lost_tick_count - ticks_lost_between_episodes
            events = self._event_handler.process_events(
                ("finish",), lost_ticks=lost_ticks, opinion=probability
            )
            label = self._scorer.select_label(rollout, buttons.read_label(self._policy.teleop_input))
            controllers.append(step.controller)
            if "finish" in events:
                self._reporter.send_result("finish", "The episode has ended.")
            is_discarded = "discard" in events
            end_reason = step.ending
            if not end_reason and ("finish" in events or is_discarded):
                end_reason = Ending.TRUNCATED
            self._record_step(step, label, end_reason)
            if end_reason:
                break
        success = self._scorer.get_success(rollout, buttons.last_label)
        if self._online_training and not is_discarded:
            self._online_training.add_episode(success, controllers)
        return _EpisodeEnd(success, is_discarded)

    def _record_step(self, step: Step, label: Mark, end_reason: Ending | None) -> None:
        gap_fault = self._env.gap_fault
        if gap_fault and not gap_fault.has_same_cause(self._reported_gap_fault):
            self._reported_gap_fault = gap_fault
            self._reporter.log_status(f"The episode has a gap. {gap_fault}")
        self._recorder.send_step(step, label, end_reason, follows_gap=gap_fault is not None)

    def _add_score(self, rollout: Rollout, success: bool | None) -> None:
        score = EpisodeScore(
            success, rollout.any_step_success, rollout.total_reward, rollout.stopped_by_classifier
        )
        self._scores.append(score)

    def _report_end(self, rollout: Rollout, episode_number: int, success: bool | None) -> None:
        message = self._scorer.describe_end(episode_number, success)
        if rollout.stopped_by_classifier:
            message += " The success classifier ended it."
        self._reporter.log_status(message, phase="resetting", episodes=self._reporter.status.episodes + 1)

    def _wait_for_recorder(self) -> RecorderStatus | None:
        """The recorder's status once it has executed every command. None without a dataset."""
        if not self._recorder.has_dataset:
            return None
        while True:
            self._event_handler.process_events()
            status = self._recorder.get_status()
            if status and self._recorder.is_up_to_date(status):
                return status
            self._safety.run_period("move")


def _select_scorer(config: LaunchConfig, policy: Policy | None) -> EpisodeScorer:
    if not config.robot.sim:
        return OperatorScorer()
    if policy and policy.controller is Controller.SCRIPT:
        return ScriptedDemoScorer()
    return SimulatorScorer()
