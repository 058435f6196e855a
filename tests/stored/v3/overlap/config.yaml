preset: sac
task: gym/Point-v0
own_environment: false
robot: null
data: []
seed: 0
steps: 60
offline: false
random_steps: 20
updates_per_step: 1
head_start: 0
start: null
policy_keys: null
example_keys: null
objective:
  kind: sac
detector: null
stop_after_success: null
model: null
imagination: null
mix:
  batch_size: 8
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
  learning_rate: 0.0003
  discount: 0.99
  polyak: 0.005
  entropy_weight: 1.0
  target_entropy: -1.0
  max_noise: null
  cloning: 0.0
  early_cloning: 0.0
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
averaged_rounds: null
device: cpu
graph: true
bfloat16: false
overlap: true
threads: 1
checkpoint_seconds: 60.0
