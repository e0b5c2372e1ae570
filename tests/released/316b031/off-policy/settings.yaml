env: CartPole-v1
env_kwargs: {}
wrappers: []
steps: 256
seed: 0
n_envs: 1
algo: DQN
n_options: 1
algo_kwargs:
  buffer_size: 400
  learning_starts: 200
  policy_kwargs:
    net_arch:
    - 8
device: auto
checkpoint_interval: 50000
source: /tmp/release/316b031/run
from_policy: false
