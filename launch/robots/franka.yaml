# A Franka FR3 under franka_ros2, with the Cartesian impedance controller of crisp_controllers. Franka's own
# example controller overwrites its target, and cannot be used.
# Copy this file and go through every line: the limits and the home pose are examples, and it has not been
# tried on hardware. Units are metres, radians, seconds and newtons. See docs/reference/robot_yaml.md.
name: franka
rate_hz: 20
episode_seconds: 15

joints:
  topic: /joint_states  # the arm and the fingers, merged at 30 Hz
  names: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
hand:
  topic: /current_pose  # of the controller's own end-effector frame, which its targets are for
  frame: base
wrench:
  topic: /franka_robot_state_broadcaster/external_wrench_in_base_frame

observations:
  hand: {kind: pose, topic: /current_pose}
  finger: {kind: joints, names: [fr3_finger_joint1], max_age: 0.3}
  # wrist_camera:
  #   kind: image
  #   topic: /camera/color/image_raw
  #   crop: {left: 80, top: 0, width: 480, height: 480}
  #   size: {width: 128, height: 128}

action:
  kind: hand
  max_move: 0.006  # in one control period
  max_turn: 0.025  # leave it out to keep the end effector's orientation
  # With only the stock fr3_arm_controller, move the joints instead. That also needs `home.joints`,
  # `limits.joint_acceleration`, and seven entries in `teleop.axes`.
  # kind: joints
  # max_turn: 0.02

command:
  kind: pose
  topic: /target_pose
  rate_hz: 200  # many small steps, because a jump trips the arm's reflexes
  # kind: trajectory
  # topic: /fr3_arm_controller/joint_trajectory

gripper:
  action: /franka_gripper/gripper_action
  type: control_msgs/action/GripperCommand
  field: command.position  # of one finger, so half the width
  open: 0.039
  closed: 0.0
  constants: {command.max_effort: 20}

limits:
  workspace:
    x: [0.25, 0.7]
    y: [-0.3, 0.3]
    z: [0.02, 0.6]
  speed: 0.12
  acceleration: 1
  turn_speed: 0.5
  turn_acceleration: 3
  lead: 0.04  # times the controller's stiffness is the most that the arm pushes with, along each axis
  joints:  # the arm stops if a joint leaves its range, or is faster than joint_speed
    fr3_joint1: [-2.6, 2.6]
    fr3_joint2: [-1.65, 1.65]
    fr3_joint3: [-2.75, 2.75]
    fr3_joint4: [-2.9, -0.3]
    fr3_joint5: [-2.65, 2.65]
    fr3_joint6: [0.7, 4.35]
    fr3_joint7: [-2.85, 2.85]
  joint_speed: 1.0
  force: 40
  torque: 8

home:
  # Move the arm there, and copy these from: ros2 topic echo --once /current_pose
  position: [0.307, 0, 0.487]
  orientation: [1, 0, 0, 0]  # x, y, z, w
  gripper: keep  # or open, or closed, once it is there
