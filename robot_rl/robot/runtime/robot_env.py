"""A robot behind the safety node, as an Environment for the control loop."""

import numpy as np

from robot_datasets import Ending, Frame
from robot_rl.control.rollout import Environment, StepResult
from robot_rl.errors import TaskError
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode, FaultError
from robot_rl.robot.ipc.messages import NodeTransport, SafetyState, SimGroundTruth
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.safety_client import SAFETY_NODE_TIMEOUT, SafetyClient
from robot_rl.robot.runtime.scene_reset import SceneReset
from robot_rl.robot.runtime.start_gate import StartGate
from robot_rl.robot.sensing.frozen_camera import FrozenCameraDetector
from robot_rl.robot.sensing.time_sync import AuxiliaryKey, TimeSynchronizer

OBSERVATION_TIMEOUT = 0.5  # s without an observation, beyond one period, after which an episode is aborted
NO_GROUND_TRUTH = SimGroundTruth(seed=0)


class EpisodeAborted(Exception):
    """The episode cannot continue. The arm holds its position."""


class RobotEnvironment(Environment):
    """`reset` blocks until the episode may start, and `step` for one control period."""

    def __init__(
        self,
        robot: RobotConfig,
        transport: NodeTransport,
        synchronizer: TimeSynchronizer,
        safety: SafetyClient,
        policy: InterventionPolicy,
        scene_reset: SceneReset,
        start_gate: StartGate,
    ) -> None:
        self.spec = robot.spec
        self.gap_fault: Fault | None = None  # why the latest frame is not one period after the previous one
        self._robot = robot
        self._transport = transport
        self._synchronizer = synchronizer
        self._safety = safety
        self._rate = safety.rate
        self._policy = policy
        self._scene_reset = scene_reset
        self._start_gate = start_gate
        self._frozen_camera_detector = FrozenCameraDetector(robot, synchronizer.buffers)
        self._step_count = 0
        self._first_stamp = 0.0
        self._last_stamp = 0.0

    @property
    def max_episode_steps(self) -> int | None:
        """Teleoperated episodes have no time limit."""
        return self._robot.episode_steps if self._policy.policy else None

    def reset(self, seed: int) -> Frame:
        self._scene_reset.prepare_episode(seed)
        self._start_gate.wait_for_start()
        self._safety.send_request("move")
        self._rate.align_to_readings()
        self._step_count = 0
        frame, _ = self._wait_for_frame(self._transport.get_robot_time())
        self._first_stamp = self._last_stamp = frame.stamp
        return Frame(frame.observation, 0.0)

    def step(self, action: np.ndarray) -> StepResult:
        previous_tick_time = self._rate.last_tick_time
        self._safety.run_period("move", action)
        frame, fault = self._wait_for_frame(previous_tick_time)
        self.gap_fault = fault or self._find_gap_fault(frame, previous_tick_time)
        if self.gap_fault:
            self._rate.lost_tick_count += 1  # the step across a gap is not stored
            self._policy.reset()  # in the dataset, and so in training, a new episode starts here
        elif self._safety.status.state is SafetyState.HOLDING:
            self._policy.discard_chunk()
        self._last_stamp = frame.stamp
        self._step_count += 1

        applied_action = self._get_applied_action(action)
        self._frozen_camera_detector.update(
            applied_action[: len(self._robot.motion_actions)], frame.observation
        )
        ground_truth = self._transport.message_cache.get_latest(SimGroundTruth) or NO_GROUND_TRUTH
        reward = ground_truth.reward
        if AuxiliaryKey.REWARD in frame.observation:
            reward = float(frame.observation[AuxiliaryKey.REWARD][0])
        stamp = frame.stamp - self._first_stamp
        end_reason = self._get_end_reason(ground_truth)
        return StepResult(frame.observation, stamp, applied_action, reward, ground_truth.success, end_reason)

    def render(self) -> np.ndarray:
        raise TaskError("A robot cannot be rendered. The operator page shows its cameras.")

    def close(self) -> None:
        pass

    def _wait_for_frame(self, start_time: float) -> tuple[Frame, Fault | None]:
        """The first frame after the safety node's acknowledgement, and the fault that delayed it, if any."""
        fault: Fault | None = None
        while True:
            is_acknowledged = self._safety.wait_for_acknowledgement()
            if not self._safety.status.armed:
                raise EpisodeAborted(self._safety.status.reason)
            if is_acknowledged:
                try:
                    return self._synchronizer.get_frame(self._transport.get_robot_time()), fault
                except FaultError as error:
                    fault = error.fault
            else:
                fault = SAFETY_NODE_TIMEOUT
            if self._transport.get_robot_time() - start_time > OBSERVATION_TIMEOUT + self._robot.period:
                raise EpisodeAborted(str(fault))
            self._rate.lost_tick_count += 1
            self._rate.wait_for_tick()

    def _find_gap_fault(self, frame: Frame, previous_tick_time: float) -> Fault | None:
        interval = max(frame.stamp - self._last_stamp, self._transport.get_robot_time() - previous_tick_time)
        max_interval = self._robot.period + self._robot.max_age
        if interval <= max_interval:
            return None
        message = f"Two frames were {interval:.2f} s apart; the limit is {max_interval:g} s."
        return Fault(code=FaultCode.FRAME_GAP, message=message, value=interval, limit=max_interval)

    def _get_applied_action(self, action: np.ndarray) -> np.ndarray:
        """`action` after the safety node's limits and gripper filter."""
        status = self._safety.status
        applied_action = action.copy()
        applied_action[: len(status.applied)] = status.applied
        if status.grip is not None:
            applied_action[-1] = status.grip
        return applied_action

    def _get_end_reason(self, ground_truth: SimGroundTruth) -> Ending | None:
        if ground_truth.terminated:
            return Ending.TERMINATED
        max_steps = self.max_episode_steps
        if max_steps is not None and self._step_count >= max_steps:
            return Ending.TRUNCATED
        return None
