# The values in hyperparams/{ppo,trpo,a2c}.yml of DLR-RM/rl-baselines3-zoo, less those equal to the library's defaults.
# Those in `annealed` fall linearly to 0. The settings for a `table`, a linear layer on one-hots, are our own.
table: &table {table: true, normalize: true, n_envs: 16, gae_lambda: 0.5, policy_kwargs: {net_arch: []}}

ppo:
  Taxi-v4: &ppo_table {<<: *table, n_steps: 32, batch_size: 512, n_epochs: 4}
  CliffWalking-v1: *ppo_table
  CartPole-v1: {n_envs: 8, n_steps: 32, batch_size: 256, gae_lambda: 0.8, gamma: 0.98, n_epochs: 20,
    learning_rate: 0.001, clip_range: 0.2, annealed: [learning_rate, clip_range]}
  Acrobot-v1: {normalize: true, n_envs: 16, n_steps: 256, gae_lambda: 0.94, n_epochs: 4}
  Pendulum-v1: {n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 0.001, use_sde: true, sde_sample_freq: 4}

trpo:
  Taxi-v4: &trpo_table {<<: *table, n_steps: 128, batch_size: 512, learning_rate: 0.03, n_critic_updates: 4}
  CliffWalking-v1: *trpo_table
  CartPole-v1: {n_envs: 2, n_steps: 512, batch_size: 512, cg_damping: 0.001, gae_lambda: 0.98, n_critic_updates: 20}
  Acrobot-v1: {normalize: true, n_envs: 2, n_steps: 1024}
  Pendulum-v1: {n_envs: 2, n_steps: 1024, gamma: 0.9, n_critic_updates: 15, use_sde: true, sde_sample_freq: 4}

a2c:
  Taxi-v4: &a2c_table {<<: *table, n_steps: 8}
  CliffWalking-v1: *a2c_table
  CartPole-v1: {n_envs: 8}
  Acrobot-v1: {normalize: true, n_envs: 16}
  Pendulum-v1: {normalize: true, n_envs: 8, n_steps: 8, gae_lambda: 0.9, vf_coef: 0.4, gamma: 0.9, use_sde: true,
    learning_rate: 0.0007, annealed: [learning_rate], policy_kwargs: {log_std_init: -2, ortho_init: false}}
