# A study is a list of groups. A group trains each of its `methods` (a label, then the --algo and any flags of its own)
# on each of its `tasks` (an env, then its steps). variants.py has the meaning of the other keys.
returns:
  - tasks: &table_tasks {Taxi-v4: 100_000, CliffWalking-v1: 50_000}
    methods: &three {WPO: wpo, SPO: spo, KL: kl}
    seeds: 5
  - tasks: &network_tasks {CartPole-v1: 50_000, Acrobot-v1: 50_000, Pendulum-v1: 40_000}
    methods: *three
    seeds: 5

tables:
  - &tables
    tasks: *table_tasks
    methods: &six  # with the replay critic, and with Algorithm 1's on-policy advantages
      <<: *three
      WPO, on-policy: wpo --advantage gae
      SPO, on-policy: spo --advantage gae
      KL, on-policy: kl --advantage gae
    seeds: 5
    tuning_seeds: 2

networks:
  - &networks {tasks: *network_tasks, methods: *six, seeds: 3, tuning_seeds: 1}

hopper:
  - {tasks: {Hopper-v5: 1_000_000}, methods: *three, seeds: 3}

baselines:  # Stable-Baselines3 is tuned with the same effort, and then trains thrice as long
  - *tables
  - *networks
  - <<: *tables
    methods: &theirs {PPO: ppo, TRPO: trpo, A2C: a2c}
    is_baseline: true
    seeds: 3
  - {<<: *networks, methods: *theirs, is_baseline: true}

grid:  # this and nchain are Algorithm 1: each update sees only fresh steps
  - &grid
    panel: Grid world
    tasks: {"benchmark.wpo_spo_envs:GridWorld-v0": 3000}
    methods: {WPO: wpo, SPO: spo}
    flags: --cost-matrix grid_costs.csv
    samples: 50
    seeds: 10
    tuning_seeds: 5
  - {<<: *grid, methods: {KL: kl}, flags: ""}

beta:
  - tasks: {Taxi-v4: 100_000, CartPole-v1: 50_000}
    methods:
      optimal: wpo
      optimal-then-decay: wpo --beta-schedule optimal-then-decay
      optimal-then-fix: wpo --beta-schedule optimal-then-fix
      decaying: wpo --beta-schedule decaying
    seeds: 3

lambda:
  - <<: *tables
    tasks: {Taxi-v4: 100_000}
    methods:
      <<: *three
      SPO, λ = 1: spo --sinkhorn-lambda 1
      SPO, λ = 3: spo --sinkhorn-lambda 3
      SPO, λ = 10: spo --sinkhorn-lambda 10

nchain:
  - &nchain
    panel: NChain, 100 samples
    tasks: {"benchmark.wpo_spo_envs:NChain-v0": 20_000}
    methods: *three
    samples: 100
    seeds: 10
    tuning_seeds: 5
  - {<<: *nchain, panel: "NChain, 250 samples", samples: 250}
  - {<<: *nchain, panel: "NChain, 1000 samples", samples: 1000}
