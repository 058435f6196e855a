# Meta-World's Sawyer, with the same spec as `sim:=metaworld/push-v3`. All of its tasks have these
# observations, so only `sim` changes for another. See docs/reference/robot_yaml.md.
name: sim
sim: metaworld/push-v3  # a launch starts it, arms it and resets it
rate_hz: 80  # the task's own
episode_seconds: 1.875

hand: {topic: /sim/hand_pose, frame: world}

observations:
  hand_pos: {kind: pose, topic: /sim/hand_pose, values: [position]}
  hand_vel: {kind: fields, topic: /sim/state/hand_vel, fields: [data], shape: [3]}
  gripper: {kind: joints, topic: /sim/joint_states, names: [gripper], values: [position, velocity]}
  object_pos: {kind: fields, topic: /sim/state/object_pos, fields: [data], shape: [3]}
  hand_to_object: {kind: fields, topic: /sim/state/hand_to_object, fields: [data], shape: [3]}
  goal_pos: {kind: fields, topic: /sim/state/goal_pos, fields: [data], shape: [3]}
  object_to_goal: {kind: fields, topic: /sim/state/object_to_goal, fields: [data], shape: [3]}
  object_rot: {kind: fields, topic: /sim/state/object_rot, fields: [data], shape: [4]}
  second_object: {kind: fields, topic: /sim/state/second_object, fields: [data], shape: [7]}

views:
  view: /sim/view/image_raw

action: {kind: hand, max_move: 0.01}  # the end effector cannot rotate
# The simulator takes one command in each period.
command: {kind: twist, topic: /sim/servo/delta_twist_cmds, rate_hz: 80, lag: 0}
gripper: {topic: /sim/gripper_controller/commands, type: std_msgs/msg/Float64MultiArray, field: data, open: -1, closed: 1}

limits:  # a simulator needs none
  workspace: {x: [-0.5, 0.5], y: [0.4, 1.0], z: [0.05, 0.5]}
