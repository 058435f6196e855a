"""A simulated task behind the messages of a ros2_control arm and a camera driver.

It advances one control period at a time, exactly as the same task does in one process.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from robot_datasets import Ending, Observation
from robot_datasets.spec import OPEN
from robot_rl.control.quaternions import compute_relative_rotation
from robot_rl.control.rollout import Environment, StepResult
from robot_rl.envs.arm.scene import ArmScene
from robot_rl.envs.manipulation_env import ManipulationEnv
from robot_rl.envs.scripted_policy import ScriptedPolicy
from robot_rl.robot.config import command_interfaces
from robot_rl.robot.config.command_interfaces import (
    MessageFields,
    build_header_fields,
    build_pose_fields,
    build_vector_fields,
)
from robot_rl.robot.config.limits import EndEffectorPoseConfig
from robot_rl.robot.config.observation_sources import ImageSource, JointStateSource, WrenchSource
from robot_rl.robot.decoding.message_fields import flatten_field, read_quaternion
from robot_rl.robot.ipc.messages import SimGroundTruth
from robot_rl.robot.sim import sim_topics
from robot_rl.robot.sim.sim_topics import FLOAT_ARRAY_TYPE

log = logging.getLogger(__name__)

IMAGE_TYPE = ImageSource.message_types[0]
SERVO_TIMEOUT = 0.1  # s after its stamp, at which a twist expires

Publication = tuple[str, str, MessageFields]  # topic, type, fields
Subscription = tuple[str, str, Callable[[Any], None]]  # topic, type, callback
TriggerService = tuple[str, Callable[[], None]]  # name, callback


def create_image_fields(image: np.ndarray, ros_time: float) -> MessageFields:
    """The fields of a sensor_msgs/Image, from a uint8 array of shape (height, width, 3)."""
    height, width, _ = image.shape
    layout = {"height": height, "width": width, "step": 3 * width, "encoding": "rgb8"}
    return build_header_fields(ros_time) | layout | {"data": image.tobytes()}


class MockHardware:
    """Any task. It applies each received action directly, and does not advance without one."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.reset(0)

    def get_subscriptions(self) -> Iterator[Subscription]:
        yield sim_topics.DIRECT_COMMAND, FLOAT_ARRAY_TYPE, self._handle_action

    def get_services(self) -> Iterator[TriggerService]:
        """Services for what an operator would do manually."""
        yield from ()

    def reset(self, seed: int) -> None:
        self._observation: Observation = self.env.reset(seed).observation
        self._action: np.ndarray | None = None
        self.ground_truth = SimGroundTruth(seed=seed)

    def step(self, ros_time: float) -> None:
        if self._action is not None and not self.ground_truth.terminated:
            self._store_result(self.env.step(self._action))
        self._action = None

    def get_publications(self, ros_time: float) -> Iterator[Publication]:
        yield sim_topics.REWARD, "std_msgs/msg/Float64", {"data": self.ground_truth.reward}
        for key in self.env.spec.observations:
            topic = sim_topics.get_observation_topic(key)
            value = self._observation[key.name]
            if key.is_camera:
                yield topic, IMAGE_TYPE, create_image_fields(value, ros_time)
            else:
                yield topic, FLOAT_ARRAY_TYPE, {"data": value.ravel()}

    def _handle_action(self, message: Any) -> None:
        self._action = self._clip_action(message.data)

    def _clip_action(self, action: Any) -> np.ndarray:
        spec = self.env.spec
        return spec.validate_action(action).clip(spec.low, spec.high)

    def _store_result(self, result: StepResult) -> None:
        self._observation = result.observation
        self.ground_truth = SimGroundTruth(
            seed=self.ground_truth.seed,
            reward=result.reward,
            success=result.success,
            terminated=result.ending is Ending.TERMINATED,
        )


class MockArmHardware(MockHardware):
    """Runs the controller that was commanded last. Only the built-in arm has joint controllers."""

    env: ManipulationEnv

    def get_subscriptions(self) -> Iterator[Subscription]:
        yield sim_topics.GRIPPER_COMMAND, FLOAT_ARRAY_TYPE, self._handle_gripper_command
        yield sim_topics.TWIST_COMMAND, command_interfaces.TwistCommand.message_type, self._handle_twist
        yield sim_topics.POSE_COMMAND, command_interfaces.PoseCommand.message_type, self._handle_pose
        if isinstance(self.env.scene, ArmScene):
            trajectory_type = command_interfaces.JointTrajectoryCommand.message_type
            yield sim_topics.TRAJECTORY_COMMAND, trajectory_type, self._handle_trajectory
            yield sim_topics.FORWARD_POSITION_COMMAND, FLOAT_ARRAY_TYPE, self._handle_joint_positions

    def get_services(self) -> Iterator[TriggerService]:
        scene = self.env.scene
        if isinstance(scene, ArmScene):
            yield sim_topics.REARRANGE_SERVICE, lambda: scene.reset_objects(self._rng)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._gripper_command = OPEN
        self._rng = np.random.default_rng(seed)
        self._step_controller: Callable[[float], StepResult] = lambda _: self._move_end_effector(np.zeros(6))
        self._servo_target = self._get_joint_values("qpos")
        self._update_scripted_action()

    def step(self, ros_time: float) -> None:
        self._store_result(self._step_controller(ros_time))
        self._update_scripted_action()

    def get_publications(self, ros_time: float) -> Iterator[Publication]:
        scene = self.env.scene
        header = build_header_fields(ros_time, sim_topics.FRAME_ID)
        arm_state = {
            "name": self._get_joint_names(),
            "position": self._get_joint_values("qpos"),
            "velocity": self._get_joint_values("qvel"),
        }
        yield sim_topics.JOINT_STATES, JointStateSource.message_types[0], header | arm_state
        width, velocity = self._observation["gripper"]
        gripper_state = {"name": ["gripper"], "position": [width], "velocity": [velocity]}
        yield sim_topics.JOINT_STATES, JointStateSource.message_types[0], header | gripper_state
        _, orientation = scene.get_end_effector_pose()
        pose = build_pose_fields(self._observation["hand_pos"], orientation)
        yield sim_topics.END_EFFECTOR_POSE, EndEffectorPoseConfig.message_types[0], header | pose
        if isinstance(scene, ArmScene):
            force, torque = scene.compute_wrench()
            wrench = build_vector_fields("wrench.force", force) | build_vector_fields("wrench.torque", torque)
            yield sim_topics.WRENCH, WrenchSource.message_types[0], header | wrench
        yield from super().get_publications(ros_time)

    def _update_scripted_action(self) -> None:
        action = ScriptedPolicy(self.env)(self._observation, self._rng)
        self.ground_truth = self.ground_truth.model_copy(update={"scripted_action": tuple(action.tolist())})

    def _get_joint_names(self) -> list[str]:
        return [joint.name for joint in self.env.scene.joints]

    def _get_joint_values(self, attribute: str) -> np.ndarray:
        return np.concatenate([getattr(joint, attribute) for joint in self.env.scene.joints])

    def _move_end_effector(self, delta: np.ndarray) -> StepResult:
        """`delta` is a translation in metres and a rotation vector in radians, of shape (6,)."""
        delta_size = len(self.env.spec.actions) - 1
        return self.env.step(self._clip_action([*delta[:delta_size], self._gripper_command]))

    def _handle_gripper_command(self, message: Any) -> None:
        (self._gripper_command,) = message.data

    def _handle_twist(self, message: Any) -> None:
        delta = np.array(flatten_field([message.twist.linear, message.twist.angular])) / self.env.spec.rate_hz
        expiry_time = _to_seconds(message.header.stamp) + SERVO_TIMEOUT
        self._step_controller = lambda ros_time: self._move_end_effector(delta * (ros_time < expiry_time))

    def _handle_pose(self, message: Any) -> None:
        target_position = np.array(flatten_field(message.pose.position))
        target_orientation = read_quaternion(message.pose.orientation)

        def step_controller(ros_time: float) -> StepResult:
            position, orientation = self.env.scene.get_end_effector_pose()
            rotation = compute_relative_rotation(orientation, target_orientation)
            return self._move_end_effector(np.concatenate([target_position - position, rotation]))

        self._step_controller = step_controller

    def _handle_joint_positions(self, message: Any) -> None:
        self._set_joint_target(np.array(message.data), duration=0.0)

    def _handle_trajectory(self, message: Any) -> None:
        joint_names = self._get_joint_names()
        message_names = list(message.joint_names)
        if not message.points or sorted(message_names) != sorted(joint_names):
            log.warning("Rejected a trajectory. It needs a point, and the joints %s.", ", ".join(joint_names))
            return
        point = message.points[-1]
        target = np.array([point.positions[message_names.index(name)] for name in joint_names])
        self._set_joint_target(target, _to_seconds(point.time_from_start))

    def _set_joint_target(self, target: np.ndarray, duration: float) -> None:
        """Interpolate linearly to `target`, in radians, over `duration` seconds."""
        start = self._servo_target
        period = 1 / self.env.spec.rate_hz
        elapsed_time = 0.0

        def step_controller(ros_time: float) -> StepResult:
            nonlocal elapsed_time
            assert isinstance(self.env.scene, ArmScene)
            elapsed_time += period
            self._servo_target = start + (target - start) * elapsed_time / max(duration, elapsed_time)
            reward, success = self.env.scene.step_to_joint_angles(self._servo_target, self._gripper_command)
            return StepResult(self.env.get_observation(), ros_time, target, reward, success, None)

        self._step_controller = step_controller


def _to_seconds(time_message: Any) -> float:
    return time_message.sec + time_message.nanosec * 1e-9
