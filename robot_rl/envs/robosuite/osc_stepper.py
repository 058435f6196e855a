"""A faster `step` for robosuite's usual setup: one fixed arm under operational-space control (OSC).

robosuite spends most of a control period on bookkeeping that it repeats at each of its 25 physics steps. Here
robosuite handles the first physics step, which turns the action into goals. The others only evaluate its
control law (Khatib 1987), with J the end effector's Jacobian, M the mass matrix and L = (J M^-1 J^T)^-1:

    torque = J^T L (kp * pose error - kd * J qvel) + bias forces + (M - J^T L J) posture acceleration

With `uncouple_pos_ori`, the first L is inverted separately for the position and the orientation.
"""

from typing import Any

import numba
import numpy as np

from robot_rl.envs.mujoco_rendering import mujoco

# robosuite's gains for the posture in the Jacobian's null space.
POSTURE_STIFFNESS = 10.0  # 1/s^2
POSTURE_DAMPING = 2 * POSTURE_STIFFNESS**0.5  # 1/s


def supports_osc_stepper(env: Any) -> bool:
    """Whether `env` has one fixed arm of 6 or more joints, whose OSC goals last a whole control period."""
    robot, *other_robots = env.robots
    controller_types = {name: type(part).__name__ for name, part in robot.part_controllers.items()}
    expected_types = {"right": "OperationalSpaceController", "right_gripper": "SimpleGripController"}
    if other_robots or robot.composite_controller.name != "BASIC" or controller_types != expected_types:
        return False
    controller = robot.part_controllers["right"]
    return controller.interpolator_pos is None and len(controller.qvel_index) >= 6


def step_osc(env: Any, action: np.ndarray) -> float:
    """Apply `action` for one control period, without updating robosuite's observables. Return the reward."""
    model = env.sim.model._model
    data = env.sim.data._data
    mujoco.mj_step1(model, data)
    env._pre_action(action, policy_step=True)
    mujoco.mj_step2(model, data)

    robot = env.robots[0]
    controller = robot.part_controllers["right"]
    site = data.site(controller.ref_name)
    jacobian = np.zeros((6, model.nv))
    mass = np.zeros((model.nv, model.nv))
    actuator_indices = np.array(robot._ref_actuators_indexes_dict["right"])
    # These arrays are views, which each physics step updates in place.
    arguments = (
        (site.xpos, site.xmat.reshape(3, 3)),
        (data.qpos, data.qvel, data.qfrc_bias, jacobian, mass),
        (np.array(controller.qpos_index), np.array(controller.qvel_index)),
        _get_goals(controller),
        (np.array(controller.kp, float), np.array(controller.kd, float), bool(controller.uncoupling)),
        model.actuator_ctrlrange[actuator_indices],
    )
    for _ in range(int(env.control_timestep / env.model_timestep) - 1):
        mujoco.mj_step1(model, data)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
        mujoco.mj_fullM(model, mass, data.qM)
        data.ctrl[actuator_indices] = _compute_torque(*arguments)
        mujoco.mj_step2(model, data)
    reward, _, _ = env._post_action(action)
    return float(reward)


def _get_goals(controller: Any) -> tuple[np.ndarray, ...]:
    """Return the goal position (3,) and rotation (3, 3) in the world frame, and the posture (joints,)."""
    position = controller.goal_pos
    rotation = controller.goal_ori
    if controller.input_ref_frame == "base":
        position = controller.origin_pos + controller.origin_ori @ position
        rotation = controller.origin_ori @ rotation
    return tuple(np.array(goal, float, order="C") for goal in (position, rotation, controller.initial_joint))


@numba.njit(cache=True)
def _compute_torque(
    pose: tuple[np.ndarray, np.ndarray],
    dynamics: tuple[np.ndarray, ...],
    joint_indices: tuple[np.ndarray, np.ndarray],
    goals: tuple[np.ndarray, ...],
    gains: tuple[np.ndarray, np.ndarray, bool],
    torque_ranges: np.ndarray,
) -> np.ndarray:
    """Return the arm's torques (joints,), in N m. `dynamics` covers all joints of the scene."""
    position, rotation = pose
    qpos, qvel, bias_forces, full_jacobian, full_mass = dynamics
    qpos_indices, qvel_indices = joint_indices
    goal_position, goal_rotation, goal_posture = goals
    stiffness, damping, is_uncoupled = gains
    jacobian = full_jacobian[:, qvel_indices]
    mass = full_mass[qvel_indices][:, qvel_indices]
    velocity = qvel[qvel_indices]

    rotation_error = goal_rotation @ rotation.T
    skew = (rotation_error - rotation_error.T) / 2
    pose_error = np.append(goal_position - position, [skew[2, 1], skew[0, 2], skew[1, 0]])
    task_acceleration = stiffness * pose_error - damping * (jacobian @ velocity)
    posture_error = goal_posture - qpos[qpos_indices]
    posture_acceleration = POSTURE_STIFFNESS * posture_error - POSTURE_DAMPING * velocity

    inverse_inertia = jacobian @ np.linalg.inv(mass) @ jacobian.T
    posture_wrench = np.linalg.inv(inverse_inertia) @ (jacobian @ posture_acceleration)
    if is_uncoupled:
        inverse_inertia[:3, 3:] = 0
        inverse_inertia[3:, :3] = 0
    task_wrench = np.linalg.inv(inverse_inertia) @ task_acceleration
    torque = (task_wrench - posture_wrench) @ jacobian + mass @ posture_acceleration
    return np.minimum(
        np.maximum(torque + bias_forces[qvel_indices], torque_ranges[:, 0]), torque_ranges[:, 1]
    )
