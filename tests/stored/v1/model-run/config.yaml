preset: rce-mbpo
task: arm/reach
own_environment: false
data:
- dataset
seed: 0
steps: 100
offline: false
random_steps: 50
updates_per_step: 1
head_start: 0
objective:
  kind: rce
  loss: classification
detector:
  network:
    hidden:
    - 8
    layer_norm: false
    activation: relu
  learning_rate: 0.0003
  weight_decay: 0.0001
  rows: 64
  own_weight: 0.1
  input_noise: 0.15
  example_noise: 1.0
model:
  network:
    hidden:
    - 8
    layer_norm: false
    activation: swish
  members: 3
  elites: 2
  fitting:
    every: 250
    learning_rate: 0.001
    weight_decay: 5.0e-05
    batch_size: 256
    patience: 6
    max_epochs: 2
  alive: null
imagination:
  kind: rollouts
  horizon: 2
  growth: null
  starts: 2
  recorded_first: false
  action_noise: 0.0
  share: 0.8
  rows: 1000
  penalty: 1.0
  cut_percentile: 99
mix:
  batch_size: 16
  demo_share: 0.5
  max_examples: null
update:
  actor:
    hidden:
    - 8
    layer_norm: false
    activation: relu
  critic:
    hidden:
    - 8
    layer_norm: true
    activation: relu
  learning_rate: 0.0003
  discount: 0.97
  polyak: 0.005
  entropy_weight: 0.003
  target_entropy: null
  cloning: 4.0
  max_actor_gradient: null
device: auto
graph: true
bfloat16: true
threads: 2
checkpoint_seconds: 60.0
