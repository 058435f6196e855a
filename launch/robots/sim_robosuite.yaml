# robosuite's Panda, with the same spec as `sim:=robosuite/Lift`. Copy it to change what is observed, or to
# add limits. Each of a task's observations is on /sim/state/KEY. See docs/reference/robot_yaml.md.
name: sim
sim: robosuite/Lift  # a launch starts it, arms it and resets it
rate_hz: 20  # the task's own
episode_seconds: 5

hand: {topic: /sim/hand_pose, frame: world}

observations:
  hand_pos: {kind: pose, topic: /sim/hand_pose, values: [position]}
  gripper: {kind: joints, topic: /sim/joint_states, names: [gripper], values: [position, velocity]}
  object_pos: {kind: fields, topic: /sim/state/object_pos, fields: [data], shape: [3]}
  hand_to_object: {kind: fields, topic: /sim/state/hand_to_object, fields: [data], shape: [3]}
  object_rot: {kind: fields, topic: /sim/state/object_rot, fields: [data], shape: [3]}
  # With `sim: robosuite/Lift-pixels`, in place of the object's state:
  # camera: {kind: image, topic: /sim/camera/image_raw, size: {width: 64, height: 64}}

views:
  view: /sim/view/image_raw

action: {kind: hand, max_move: 0.05}
# The simulator takes one command in each period, and its pose shows the effect at once.
command: {kind: twist, topic: /sim/servo/delta_twist_cmds, rate_hz: 20, lag: 0}
gripper: {topic: /sim/gripper_controller/commands, type: std_msgs/msg/Float64MultiArray, field: data, open: -1, closed: 1}

limits:  # a simulator needs none
  workspace: {x: [-0.15, 0.15], y: [-0.15, 0.15], z: [0.8, 1.05]}
