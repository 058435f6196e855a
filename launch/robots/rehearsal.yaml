# The built-in arm as if it were real: it starts disarmed, goes home, and waits for the operator.
# Start the "hardware" first:  ros2 run robot_rl node sim arm/lift
# Put the cube in a new place:  ros2 service call /sim/rearrange std_srvs/srv/Trigger
# Add `sim: arm/lift` to have a launch start it, arm it and reset it. See docs/reference/robot_yaml.md.
name: rehearsal
rate_hz: 20  # the simulator's own
episode_seconds: 5

joints:
  topic: /sim/joint_states
  names: &arm [shoulder_pan, shoulder_lift, elbow, wrist_1, wrist_2, wrist_3]
hand: {topic: /sim/hand_pose, frame: world}
wrench: {topic: /sim/wrench}

observations:
  joints: {kind: joints, topic: /sim/joint_states, names: *arm}
  finger_width: {kind: joints, topic: /sim/joint_states, names: [gripper]}
  hand_pos: {kind: pose, topic: /sim/hand_pose, values: [position]}
  object_pos: {kind: fields, topic: /sim/state/object_pos, fields: [data], shape: [3]}
  hand_to_object: {kind: fields, topic: /sim/state/hand_to_object, fields: [data], shape: [3]}

views:
  front: /sim/view/image_raw

action:
  kind: hand
  max_move: 0.01

# With `kind: joints` above, it also takes a trajectory on /sim/arm_controller/joint_trajectory, and forward
# commands on /sim/forward_position_controller/commands. The end effector's speed and acceleration limits
# then stop the arm instead of slowing it, so raise or remove them.
command:
  kind: pose
  topic: /sim/cartesian_controller/target_frame

gripper:
  topic: /sim/gripper_controller/commands
  type: std_msgs/msg/Float64MultiArray
  field: data
  open: -1
  closed: 1

limits:
  workspace:
    x: [0.25, 0.55]
    y: [-0.18, 0.18]
    z: [0.02, 0.24]
  speed: 0.2
  acceleration: 2
  turn_speed: 1
  turn_acceleration: 5
  joints:
    shoulder_pan: [-1.5, 1.5]
    shoulder_lift: [-2.3, 0.2]
    elbow: [0.3, 2.7]
    wrist_1: [-2.5, 1.1]
    wrist_2: [-1.1, 1.1]
    wrist_3: [-2.5, 2.5]
  joint_speed: 2
  joint_acceleration: 10
  force: 60

home:
  position: [0.38, 0, 0.16]
  orientation: [0, 0, 0, 1]  # x, y, z, w
  gripper: open
