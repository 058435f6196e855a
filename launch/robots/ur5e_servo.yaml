# A UR5e whose end effector is commanded through MoveIt Servo, which is easier to teleoperate than joints.
# Copy this file and go through every line: the limits and the home pose are examples, and it has not been
# tried on hardware. Units are metres, radians, seconds and newtons. See docs/reference/robot_yaml.md.
#
# Servo needs `command_in_type: speed_units`, which the doctor checks, an active forward_position_controller, and one call:
#   Humble:  ros2 service call /servo_node/start_servo std_srvs/srv/Trigger
#   Later:   ros2 service call /servo_node/switch_command_type moveit_msgs/srv/ServoCommandType "{command_type: 1}"
name: ur5e
rate_hz: 20
episode_seconds: 15

joints:
  names: [shoulder_pan_joint, shoulder_lift_joint, elbow_joint, wrist_1_joint, wrist_2_joint, wrist_3_joint]
hand:
  topic: /tcp_pose_broadcaster/pose
  frame: base  # the pendant's frame. Twists are sent in it
wrench:
  topic: /force_torque_sensor_broadcaster/ft_data  # .../wrench in some releases; `robot-rl doctor` tells

observations:
  hand: {kind: pose, topic: /tcp_pose_broadcaster/pose}
  force: {kind: wrench, topic: /force_torque_sensor_broadcaster/ft_data, values: [force]}

action:
  kind: hand
  max_move: 0.005  # in one control period
  max_turn: 0.02  # leave it out to keep the end effector's orientation

command:
  kind: twist
  topic: /servo_node/delta_twist_cmds
  timeout: 0.1  # the same as Servo's incoming_command_timeout

limits:
  workspace:
    x: [-0.7, -0.3]
    y: [-0.35, 0.15]
    z: [0.15, 0.6]
  speed: 0.1
  acceleration: 1
  turn_speed: 0.4
  turn_acceleration: 3
  joints:  # the arm stops if a joint leaves its range, or is faster than joint_speed
    shoulder_pan_joint: [-1.2, 1.2]
    shoulder_lift_joint: [-2.4, -0.6]
    elbow_joint: [0.6, 2.6]
    wrist_1_joint: [-3.0, -0.4]
    wrist_2_joint: [-2.4, -0.8]
    wrist_3_joint: [-3.1, 3.1]
  joint_speed: 1.0
  force: 50  # set the payload on the pendant, or its weight counts
  torque: 8

home:
  # Move the arm there, and copy these from: ros2 topic echo --once /tcp_pose_broadcaster/pose
  position: [-0.492, -0.133, 0.488]
  orientation: [0.7071, 0.7071, 0, 0]  # x, y, z, w

teleop:
  axes: [-x, -y, z, -roll, -pitch, yaw]  # for an operator who stands behind the arm
