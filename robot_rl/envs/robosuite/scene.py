"""A wrapper of robosuite's simulator, and the built-in tasks' Panda under operational-space control."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from robot_datasets import Observation
from robot_rl.console import suppress_warnings
from robot_rl.control.quaternions import compute_relative_rotation
from robot_rl.envs.mujoco_rendering import OffscreenRenderer, mujoco, require_graphics
from robot_rl.envs.robosuite.osc_stepper import step_osc, supports_osc_stepper
from robot_rl.envs.robosuite.tasks import RobosuiteTask

DEFAULT_CAMERA = "agentview"  # present in every robosuite arena
# The displacement that robosuite commands for an action of 1.
TRANSLATION_SCALE = 0.05  # metres
ROTATION_SCALE = 0.5  # radians


def get_robosuite_version() -> str:
    """Return the version of the installed robosuite."""
    with suppress_warnings():
        import robosuite

    return robosuite.__version__


def seed_placements(env: Any, seed: int) -> None:
    """Reseed the environment's generator in place, because the placement samplers hold references to it."""
    env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def make_renderer(env: Any, camera_name: str = DEFAULT_CAMERA) -> OffscreenRenderer:
    """Create a renderer for a robosuite environment that hides collision geometry and sites."""
    renderer = OffscreenRenderer(env.sim.model._model, env.sim.data._data, camera_name)
    renderer.options.geomgroup[0] = False
    renderer.options.sitegroup[:] = False
    return renderer


class RobosuiteSimulator:
    """Any robosuite task, with robosuite's own renderer and time limit disabled."""

    def __init__(self, arguments: dict[str, Any], camera_name: str = DEFAULT_CAMERA) -> None:
        """`arguments` are those of `robosuite.make`."""
        require_graphics("robosuite")
        with suppress_warnings():
            import robosuite

            self._env = robosuite.make(
                **arguments,
                has_offscreen_renderer=False,
                use_camera_obs=False,
                ignore_done=True,
                hard_reset=False,  # about 100 times faster
                seed=0,  # object sizes are sampled once, in the constructor
            )
        self._model = self._env.sim.model._model
        self._data = self._env.sim.data._data
        self._initial_body_positions = self._model.body_pos.copy()
        self._initial_body_orientations = self._model.body_quat.copy()
        self.uses_fast_step = supports_osc_stepper(self._env)
        self.renderer = make_renderer(self._env, camera_name)

    @property
    def state_size(self) -> int:
        """The length of a flattened state: time, qpos and qvel."""
        return 1 + len(self._data.qpos) + len(self._data.qvel)

    @property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._env.action_spec

    @property
    def camera_names(self) -> tuple[str, ...]:
        return self._env.sim.model.camera_names

    @property
    def has_absolute_actions(self) -> bool:
        """Whether a controller takes absolute targets, which robosuite does not clip to `action_bounds`."""
        return any(
            getattr(controller, "input_type", None) == "absolute"
            for robot in self._env.robots
            for controller in robot.part_controllers.values()
        )

    def reset(self, seed: int) -> None:
        # This reverts set_static_body_poses.
        self._model.body_pos = self._initial_body_positions
        self._model.body_quat = self._initial_body_orientations
        seed_placements(self._env, seed)
        with suppress_warnings():
            self._env.reset()

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        """Apply `action`, in robosuite's units, for one control period. Return the reward and success."""
        reward = step_osc(self._env, action) if self.uses_fast_step else self._env.step(action)[1]
        return float(reward), bool(self._env._check_success())

    def set_static_body_poses(self, model_xml: str) -> None:
        """Copy the poses of the bodies that are fixed to the world, such as a door, from a demo's XML.

        Only the poses are read. The XML is never compiled, as it can refer to arbitrary files.
        """
        for body in ElementTree.fromstring(model_xml).iterfind("worldbody/body"):
            index = mujoco.mj_name2id(self._model, mujoco.mjtObj.mjOBJ_BODY, body.get("name", ""))
            if index >= 0:
                self._model.body_pos[index] = np.array(body.get("pos", "0 0 0").split(), float)
                self._model.body_quat[index] = np.array(body.get("quat", "1 0 0 0").split(), float)

    def restore_state(self, state: np.ndarray) -> bool:
        """Set the time, qpos and qvel from a flattened state. Return whether the state is a success."""
        self._env.sim.set_state_from_flattened(state)
        self._env.sim.forward()
        return bool(self._env._check_success())

    def get_sensor_names(self, modality: str | None = None) -> list[str]:
        """Return the names of the active sensors in robosuite's order, optionally of one `modality`."""
        names = [] if modality else list(self._read_velocities())
        for name, sensor in self._env._observables.items():
            if sensor.is_enabled() and sensor.is_active() and modality in (None, sensor.modality):
                names.append(name)
        return names

    def read_sensors(self, previous_readings: Observation) -> Observation:
        """Evaluate each sensor once. A dependency on a later sensor is read from `previous_readings`."""
        readings = previous_readings | self._read_velocities()
        for name, sensor in self._env._observables.items():
            if sensor.is_enabled():
                readings[name] = np.array(sensor._sensor(readings), float, ndmin=1)
        return readings

    def _read_velocities(self) -> Observation:
        """Return each single-arm robot's end-effector velocity in the world frame, as older files have."""
        data = self._env.sim.data
        velocities = {}
        for robot in self._env.robots:
            if len(robot.arms) != 1:
                continue
            model = robot.robot_model
            velocities[f"{model.naming_prefix}eef_vel_lin"] = data.get_body_xvelp(model.eef_name["right"])
            velocities[f"{model.naming_prefix}eef_vel_ang"] = data.get_body_xvelr(model.eef_name["right"])
        return velocities


class RobosuiteScene(RobosuiteSimulator):
    """The SimulatorBackend of a built-in robosuite task."""

    def __init__(self, name: str, task: RobosuiteTask) -> None:
        arguments = {"env_name": name, "robots": "Panda", "control_freq": task.limits.rate_hz}
        super().__init__(arguments, task.camera_name)
        self._task = task
        self.limits = task.limits
        self.default_orientation = task.default_orientation
        self.joints = [self._data.joint(f"robot0_joint{index}") for index in range(1, 8)]
        self._end_effector_site = self._data.site("gripper0_right_grip_site")
        self._finger_joints = [self._data.joint(f"gripper0_right_finger_joint{index}") for index in (1, 2)]

    def get_end_effector_pose(self) -> tuple[np.ndarray, np.ndarray]:
        orientation = np.empty(4)
        mujoco.mju_mat2Quat(orientation, self._end_effector_site.xmat)
        return self._end_effector_site.xpos.copy(), orientation

    def step_to_pose(
        self, position: np.ndarray, orientation: np.ndarray, gripper_command: float
    ) -> tuple[float, bool]:
        current_position, current_orientation = self.get_end_effector_pose()
        translation = (position - current_position) / TRANSLATION_SCALE
        rotation = compute_relative_rotation(current_orientation, orientation) / ROTATION_SCALE
        return self.step(np.concatenate([translation, rotation, [gripper_command]]))

    def get_robot_state(self) -> Observation:
        left, right = self._finger_joints
        gripper_state = np.concatenate([left.qpos - right.qpos, left.qvel - right.qvel])
        return {"hand_pos": self._end_effector_site.xpos.copy(), "gripper": gripper_state}

    def get_object_state(self) -> Observation:
        return self._task.get_object_state(self._data, self._end_effector_site.xpos)

    def compute_scripted_action(self) -> tuple[np.ndarray, float]:
        return self._task.compute_scripted_action(self.get_robot_state() | self.get_object_state())
