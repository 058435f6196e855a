preset: rce
task: gym/Point-v0
own_environment: false
robot: null
data:
- demos
seed: 0
steps: 40
offline: false
random_steps: 0
updates_per_step: 1
head_start: 20
start: null
policy_keys: null
example_keys: null
objective:
  kind: rce
  loss: classification
  n_step: 1
detector:
  network:
    hidden:
    - 8
    layer_norm: false
    activation: relu
  learning_rate: 0.001
  weight_decay: 0.0001
  rows: 32
  own_weight: 0.5
  near_miss_steps: 0
  input_noise: 0.15
  example_noise: 1.0
  temperature: 3.0
stop_after_success: null
model: null
imagination: null
mix:
  batch_size: 8
  demo_share: 0.5
  max_examples: null
  imitation:
    solved_weight: 0.15
    own_share: 0.5
    every: 500
update:
  actor:
    hidden:
    - 8
    layer_norm: true
    activation: swish
  critic:
    hidden:
    - 8
    layer_norm: true
    activation: relu
  learning_rate: 0.001
  discount: 0.98
  polyak: 0.04
  entropy_weight: 0.003
  target_entropy: null
  max_noise: 0.3
  cloning: 0.15
  early_cloning: 2.0
  cloning_noise: 0.03
  sparsity: 0.001
  actor_decay: 0.5
  max_actor_gradient: null
chunks:
  length: 4
  executed: 2
  history: 2
  temperature: 0.3
  cloning_steps: 20
  mixup: 0.3
  correction: 0.4
  max_residual: 0.5
  quaternions: []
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
threads: 1
checkpoint_seconds: 60.0
