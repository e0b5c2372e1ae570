env: CartPole-v1
env_kwargs: {}
wrappers: []
steps: 256
seed: 0
n_envs: 2
algo: OptionPPO
n_options: 1
algo_kwargs:
  n_steps: 64
  batch_size: 64
  n_epochs: 1
  policy_kwargs:
    net_arch:
    - 8
device: auto
checkpoint_interval: 50000
source: /tmp/released/316b031/run
from_policy: false
