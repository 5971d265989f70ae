# How the settings of formats 1 to 4 differ from today's. One that a run lacks had this value before it had a flag.
added: {resume: null, init_from: null, keep_every: 0, max_episode_steps: null, edited: false}
added_on_pixels: {encoder_init: pytorch, reward_gamma: 1.0, dropout: 0.0, frame_max: 255}
added_by_algorithm:
  ppo_dualadv: {attack_coef: 0.0, attack_divergence: kl, update_order: alternate, train_peer: false}
  daac: {relu_skip: false}
  ucb_drac: {augmentations: [crop, random-conv, grayscale, flip, rotate, cutout, cutout-color, color-jitter]}
  wpo_spo: {torch_deterministic: true, file_costs: null}
gone_on_pixels: [blocked_layout, channels_last, cuda_graphs, env_groups, env_threads, fused_adam, pin_memory,
  reuse_memory, uint8_frames, stop_on_collapse, frame_shape, num_actions, first_action]
