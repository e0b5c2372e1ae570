env: CartPole-v1
env_kwargs: {}
wrappers: []
steps: 256
seed: 0
n_envs: 2
algo: OptionPPO
n_options: 4
algo_kwargs:
  n_steps: 64
  batch_size: 64
  n_epochs: 1
  policy_kwargs:
    net_arch:
    - 8
device: auto
checkpoint_interval: 50000
demos: null
demo_kwargs: {}
preset: default
recipe:
  cloning_updates: 20
  anchor_updates: 16
  cloned_step: 0.25
  scout_share: 0.75
  scout_kwargs: {}
  learning_rate: 0.003
  past_share: 0.5
  gradient_penalty: 0.5
  input_penalty: 0.3
  curvature_penalty: 5.0
  residual_penalty: 1.0
  n_snapshots: 3
  center_reward: true
  progress_weight: 10.0
  absorbing: true
  demo_endings: auto
  center_log_probs: true
  labels: smoother
  use_action: false
  columns: null
  net_arch:
  - 8
  activation: relu
  reward_scale: 0.1
trainer_kwargs: {}
