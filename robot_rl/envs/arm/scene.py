"""The built-in arm: position servos on six joints, with damped least-squares inverse kinematics."""

from importlib.resources import files

import numpy as np

from robot_datasets import Observation
from robot_rl.control.quaternions import compute_relative_rotation
from robot_rl.envs.arm.tasks import ArmTask
from robot_rl.envs.manipulation_env import TaskLimits
from robot_rl.envs.mujoco_rendering import OffscreenRenderer, mujoco

# Index ranges in qpos, qvel and ctrl.
ARM_INDICES = slice(0, 6)
FINGER_INDICES = slice(6, 8)
OBJECT_INDICES = slice(8, None)

FINGER_TRAVEL = 0.04  # metres
START_POSITION = np.array([0.38, 0.0, 0.16])  # of the end effector, in metres
START_POSITION_RANGE = 0.02  # half-width of the uniform noise on START_POSITION, in metres
IK_INITIAL_ANGLES = (0.0, -1.3, 1.9, -0.6, 0.0, 0.0)  # radians. They select the elbow-up solution
IK_RESET_ITERATION_COUNT = 4
IK_DAMPING = 1e-4 * np.eye(6)


class ArmScene:
    """The SimulatorBackend of the built-in arm, with the objects of one task."""

    limits = TaskLimits(
        rate_hz=20.0,
        max_episode_steps=100,
        max_translation=0.02,
        workspace_low=(0.22, -0.2, 0.014),
        workspace_high=(0.58, 0.2, 0.25),
    )
    default_orientation = np.array([1.0, 0.0, 0.0, 0.0])

    def __init__(self, task: ArmTask) -> None:
        self._task = task
        xml = files("robot_rl.envs.arm").joinpath("arm.xml").read_text()
        self.model = mujoco.MjModel.from_xml_string(xml.replace("<!-- objects -->", task.xml))
        self.data = mujoco.MjData(self.model)
        self.renderer = OffscreenRenderer(self.model, self.data, "front")
        self.joints = [self.data.joint(index) for index in range(ARM_INDICES.stop)]
        self._end_effector_site = self.data.site("hand")
        self._end_effector_orientation = self.data.body("hand").xquat  # a view, which MuJoCo updates
        self._jacobian = np.empty((6, self.model.nv))
        self._substep_count = round(1 / self.limits.rate_hz / self.model.opt.timestep)

    def reset(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        mujoco.mj_resetData(self.model, self.data)
        self._task.reset_objects(self.data, rng)
        self.data.qpos[ARM_INDICES] = IK_INITIAL_ANGLES
        self.data.qpos[FINGER_INDICES] = FINGER_TRAVEL
        start_position = START_POSITION + rng.uniform(-START_POSITION_RANGE, START_POSITION_RANGE, 3)
        for _ in range(IK_RESET_ITERATION_COUNT):
            self._update_kinematics()
            self.data.qpos[ARM_INDICES] = self._solve_ik(start_position, self.default_orientation)
        mujoco.mj_forward(self.model, self.data)

    def reset_objects(self, rng: np.random.Generator) -> None:
        """Sample a new initial state for the objects, without moving the arm."""
        self.data.qpos[OBJECT_INDICES] = self.model.qpos0[OBJECT_INDICES]
        self.data.qvel[OBJECT_INDICES] = 0
        self._task.reset_objects(self.data, rng)

    def get_end_effector_pose(self) -> tuple[np.ndarray, np.ndarray]:
        return self._end_effector_site.xpos.copy(), self._end_effector_orientation.copy()

    def step_to_pose(
        self, position: np.ndarray, orientation: np.ndarray, gripper_command: float
    ) -> tuple[float, bool]:
        return self.step_to_joint_angles(self._solve_ik(position, orientation), gripper_command)

    def step_to_joint_angles(self, joint_angles: np.ndarray, gripper_command: float) -> tuple[float, bool]:
        """Drive towards `joint_angles`, (6,) radians, for one control period. Return reward and success."""
        self.data.ctrl[ARM_INDICES] = joint_angles
        self.data.ctrl[FINGER_INDICES] = FINGER_TRAVEL * (1 - gripper_command) / 2
        mujoco.mj_step(self.model, self.data, self._substep_count)
        self._update_kinematics()
        success = self._task.is_success(self.get_object_state())
        return float(success), success

    def compute_wrench(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the contact force (N) on the end effector and the torque (N m) about it, in world axes."""
        mujoco.mj_rnePostConstraint(self.model, self.data)
        body_wrenches = [self.data.body(name).cfrc_ext for name in ("hand", "left_finger", "right_finger")]
        torque, force = np.sum(body_wrenches, axis=0).reshape(2, 3)
        # MuJoCo reports torques about the centre of mass of the entire arm.
        lever_arm = self.data.body("shoulder").subtree_com - self._end_effector_site.xpos
        return force, torque + np.cross(lever_arm, force)

    def get_robot_state(self) -> Observation:
        gripper_state = np.array([self.data.qpos[FINGER_INDICES].sum(), self.data.qvel[FINGER_INDICES].sum()])
        return {"hand_pos": self._end_effector_site.xpos.copy(), "gripper": gripper_state}

    def get_object_state(self) -> Observation:
        return self._task.get_object_state(self.data, self._end_effector_site.xpos)

    def compute_scripted_action(self) -> tuple[np.ndarray, float]:
        return self._task.compute_scripted_action(self.get_robot_state() | self.get_object_state())

    def _update_kinematics(self) -> None:
        """Recompute body poses and Jacobian inputs, which mj_step leaves one substep behind qpos."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def _solve_ik(self, position: np.ndarray, orientation: np.ndarray) -> np.ndarray:
        """Return the joint angles after one Newton step: within 1 mm for one control period's motion."""
        site = self._end_effector_site
        mujoco.mj_jacSite(self.model, self.data, self._jacobian[:3], self._jacobian[3:], site.id)
        jacobian = self._jacobian[:, ARM_INDICES]
        rotation_error = compute_relative_rotation(self._end_effector_orientation, orientation)
        pose_error = np.concatenate([position - site.xpos, rotation_error])
        angle_change = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + IK_DAMPING, pose_error)
        return self.data.qpos[ARM_INDICES] + angle_change
