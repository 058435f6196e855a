preset: rce
task: arm/reach
own_environment: false
data:
- dataset
seed: 0
steps: 100
offline: false
random_steps: 50
updates_per_step: 4
objective:
  kind: rce
  loss: classification
detector:
  network:
    hidden:
    - 8
    layer_norm: false
  learning_rate: 0.0003
  weight_decay: 0.0001
  rows: 64
  own_weight: 0.1
  input_noise: 0.15
  example_noise: 1.0
mix:
  batch_size: 256
  demo_share: 0.5
  max_examples: null
update:
  actor:
    hidden:
    - 8
    layer_norm: false
  critic:
    hidden:
    - 8
    layer_norm: true
  learning_rate: 0.0003
  discount: 0.97
  polyak: 0.005
  entropy_weight: 0.003
  target_entropy: null
  cloning: 4.0
device: cpu
graph: true
threads: 2
checkpoint_seconds: 60.0
