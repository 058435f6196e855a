preset: c-learning
task: gym/Point-v0
own_environment: false
robot: null
data: []
seed: 0
steps: 100
offline: false
random_steps: 50
updates_per_step: 1
head_start: 0
start: null
policy_keys: null
example_keys: null
objective:
  keys: null
  kind: c-learning
  td_share: 0.5
  clip: true
detector: null
model: null
imagination: null
mix:
  batch_size: 16
  demo_share: 0.5
  max_examples: null
  imitation: null
update:
  actor:
    hidden:
    - 8
    layer_norm: false
    activation: relu
  critic:
    hidden:
    - 8
    layer_norm: false
    activation: relu
  learning_rate: 0.001
  discount: 0.9
  polyak: 0.02
  entropy_weight: 0.05
  target_entropy: null
  max_noise: null
  cloning: 1.0
  cloning_noise: 0.0
  sparsity: 0.0
  actor_decay: 0.0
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
bfloat16: true
threads: 2
checkpoint_seconds: 60.0
