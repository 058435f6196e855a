name: stored
rate_hz: 10
episode_seconds: 60
joints: {names: [base, elbow]}
observations:
  joints: {kind: joints, names: [base, elbow], values: [position, velocity]}
  pose: {kind: pose, topic: /pose}
  force: {kind: wrench, topic: /wrench, values: [force]}
  angles: {kind: fields, topic: /angles, fields: [data.1, data.0], angles: true}
  front: {kind: image, topic: /front, size: {width: 4, height: 2}, crop: {left: 10, top: 20, width: 40, height: 30}}
  wrist: {kind: image, topic: /wrist, size: {width: 4, height: 2}}
action: {kind: joints, max_turn: 0.1}
command: {kind: trajectory, topic: /arm/joint_trajectory}
limits: {joints: {base: [-3, 3], elbow: [-3, 3]}, joint_speed: 0.5, joint_acceleration: 2}
