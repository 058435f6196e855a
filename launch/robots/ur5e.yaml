# A UR5e under ur_robot_driver, moved joint by joint through its default controller.
# Copy this file and go through every line: the limits and the home pose are examples, and it has not been
# tried on hardware. Units are metres, radians, seconds and newtons. See docs/reference/robot_yaml.md.
name: ur5e
rate_hz: 20
episode_seconds: 15

joints:
  topic: /joint_states
  names: &arm
    - shoulder_pan_joint
    - shoulder_lift_joint
    - elbow_joint
    - wrist_1_joint
    - wrist_2_joint
    - wrist_3_joint
hand:
  topic: /tcp_pose_broadcaster/pose
  frame: base  # the pendant's frame, which is base_link turned by 180 degrees
wrench:
  topic: /force_torque_sensor_broadcaster/ft_data  # .../wrench in some releases; `robot-rl doctor` tells

# What is recorded, and what the policy sees.
observations:
  joints: {kind: joints, names: *arm, values: [position, velocity]}
  hand_pos: {kind: pose, topic: /tcp_pose_broadcaster/pose, values: [position]}
  # Numbers from any other topic, such as a tracked object:
  # object_pos: {kind: fields, topic: /object, fields: [pose.position], shape: [3]}
  # camera:
  #   kind: image
  #   topic: /camera/color/image_raw
  #   crop: {left: 80, top: 0, width: 480, height: 480}
  #   size: {width: 128, height: 128}

# Cameras for the operator page alone.
# views:
#   front: /camera/color/image_raw

action:
  kind: joints
  max_turn: 0.02  # in one control period

command:
  kind: trajectory
  topic: /scaled_joint_trajectory_controller/joint_trajectory  # of the controller that is active
  # Or, with joints.names in that controller's order:
  # kind: forward
  # topic: /forward_position_controller/commands

# A Robotiq 2F-85 under ros2_control, on Humble or Jazzy:
# gripper:
#   action: /robotiq_gripper_controller/gripper_cmd
#   type: control_msgs/action/GripperCommand
#   field: command.position
#   open: 0.0
#   closed: 0.79
#   constants: {command.max_effort: 40}

limits:
  # With joint actions these keep the arm off the table, so make them as narrow as the task allows.
  joints:
    shoulder_pan_joint: [-0.8, 0.8]
    shoulder_lift_joint: [-2.0, -1.2]
    elbow_joint: [1.0, 2.0]
    wrist_1_joint: [-2.2, -1.0]
    wrist_2_joint: [-2.0, -1.2]
    wrist_3_joint: [-1.6, 1.6]
  joint_speed: 0.4
  joint_acceleration: 3
  workspace:  # the arm stops if the end effector leaves it
    x: [-0.75, -0.2]
    y: [-0.45, 0.3]
    z: [0.1, 0.7]
  force: 50  # set the payload on the pendant, or its weight counts
  torque: 8

home:
  joints:
    shoulder_pan_joint: 0
    shoulder_lift_joint: -1.57
    elbow_joint: 1.57
    wrist_1_joint: -1.57
    wrist_2_joint: -1.57
    wrist_3_joint: 0

teleop:
  axes: [y, x, -z, pitch, roll, yaw]  # the operator's axis for each joint
