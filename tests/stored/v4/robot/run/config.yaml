preset: rce-offline
task: null
own_environment: false
robot: null
data:
- dataset
seed: 0
steps: 2
offline: true
random_steps: 1
updates_per_step: 1
head_start: 0
start: null
policy_keys:
- joints
example_keys:
- joints
objective:
  kind: rce
  loss: classification
  n_step: 1
detector:
  network:
    hidden:
    - 4
    layer_norm: false
    activation: relu
  learning_rate: 0.0003
  weight_decay: 0.0001
  rows: 64
  own_weight: 0.1
  input_noise: 0.15
  example_noise: 1.0
  temperature: 2.0
stop_after_success: 2
model: null
imagination: null
mix:
  batch_size: 128
  demo_share: 0.5
  max_examples: null
  imitation:
    solved_weight: 0.15
    own_share: 0.5
    every: 500
update:
  actor:
    hidden:
    - 4
    layer_norm: false
    activation: relu
  critic:
    hidden:
    - 4
    layer_norm: true
    activation: relu
  learning_rate: 0.001
  discount: 0.95
  polyak: 0.02
  entropy_weight: 0.003
  target_entropy: null
  max_noise: 0.2
  cloning: 6.0
  early_cloning: 0.0
  cloning_noise: 0.1
  sparsity: 0.01
  actor_decay: 1.0
  max_actor_gradient: null
cameras:
  encoder: small
  weights: timm/resnet18.a1_in1k
  features: 50
  history: 1
  shift: 0.06
  lighting: 0.1
averaged_rounds: 500
device: cpu
graph: true
bfloat16: false
overlap: false
threads: 2
checkpoint_seconds: 60.0
