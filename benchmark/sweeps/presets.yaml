# The sweeps that reproduce.py knows by name. A key that a preset lacks is the same as in `paper`.
# With `needs_gpu: false`, a preset asks Slurm for one core and no GPU.
paper:
  summary: the dual-agent paper's comparison, on 8 hard games
  flags: --total-timesteps 50e6
  methods: [ppo, daac, dualadv]
  games: [bigfish, bossfight, caveflyer, chaser, climber, coinrun, dodgeball, fruitbot]
  seeds: [1, 2, 3]
  tunings: {}  # groups of flags, for a game or for `any`. A script gets each group whose flags it has

easy: &easy
  summary: the same three methods on all 16 easy games
  flags: --distribution-mode easy --num-levels 200 --total-timesteps 25e6
  games: [all]
  tunings:  # the settings behind the published scores of DAAC and IDAAC (hyperparams.py in rraileanu/idaac at 2fe3020)
    bigfish: [--value-freq 32 --adv-coef 0.05, --order-coef 0.01 --order-hidden 4]
    chaser: [--value-epochs 1 --adv-coef 0.15]
    climber: [--adv-coef 0.05, --order-hidden 64]
    dodgeball: [--value-freq 32, --order-hidden 64]
    miner: [--value-freq 32, --order-coef 0.1 --order-hidden 64]
    plunder: [--value-epochs 1 --value-freq 8 --adv-coef 0.3, --order-coef 0.1]

baselines:
  <<: *easy
  summary: those and seven recipes on all 16 easy games
  methods: [ppo, daac, dualadv, drac, ucb-drac, mixreg, plr, ppg, idaac, dualadv-daac]

quick:
  summary: the paper's comparison, cut to two games and 8M steps
  flags: --total-timesteps 8e6
  games: [bigfish, fruitbot]

ablation:
  summary: the weights, the attack and the order of updates of the dual-agent loss
  flags: --total-timesteps 25e6
  methods: [ppo, alpha-0.1, dualadv, alpha-10, no-attack, weak-defence, attack-weak, eq19, eq19-simultaneous]
  games: [bigfish, fruitbot]

frontier:
  summary: PPO and the dual agents, with and without the Impoola encoder
  flags: --total-timesteps 50e6
  methods: [ppo, dualadv, ppo-impoola2, dualadv-impoola2]

evidence:
  summary: the shortest runs that can show a gain from two agents
  flags: --total-timesteps 6e6
  methods: [ppo, dualadv, distill, no-attack, dropout]
  games: [bigfish, starpilot]

verify:
  summary: "a check: does PPO follow OpenAI's published runs?"
  flags: --distribution-mode easy --num-levels 200 --total-timesteps 524288
  methods: [ppo]
  games: [starpilot, fruitbot]
  seeds: [1]

learning: &learning
  summary: "a check, for a CPU: does each method learn one starpilot level?"
  flags: --distribution-mode easy --num-levels 1 --num-envs 16 --num-steps 64 --total-timesteps 40000 --num-test-envs 2
  games: [starpilot]
  needs_gpu: false
  tunings:
    any: [--phase-iterations 8]  # at PPG's own 32, these 39 iterations would hold one phase

memory:
  summary: "a check, for a CPU: do the recipes with memory remember, where PPO cannot?"
  flags: >-  # episodes span two rollouts. Once the task is solved, normalised advantages are only noise
    --num-levels 0 --total-timesteps 36000 --num-envs 32 --num-test-envs 32 --num-steps 15 --num-minibatches 4
    --no-cuda --no-bf16 --no-norm-adv --anneal-lr
  methods:
    - ppo-delay3=ppo --env-options delay=3
    - ppo-delay6=ppo --env-options delay=6
    - ppo-stack-delay3=ppo-stack --env-options delay=3
    - ppo-stack-delay6=ppo-stack --env-options delay=6
    - ppo-lstm-delay3=ppo-lstm --env-options delay=3
    - ppo-lstm-delay6=ppo-lstm --env-options delay=6
  games: ["benchmark.cue_env:Cue-v0"]
  needs_gpu: false

cpu:
  <<: *learning
  summary: the same runs, without a verdict

smoke:
  summary: two iterations of each method, to show that everything runs
  flags: --num-envs 4 --num-steps 64 --num-minibatches 2 --total-timesteps 512 --num-test-envs 4 --no-compile
  games: [starpilot]
  seeds: [1, 2]
  needs_gpu: false
  tunings:
    any: [--phase-iterations 2 --aux-epochs 1]

maze: &maze
  summary: the dual agents and their controls on a small maze, for a CPU
  flags: >-  # chosen on PPO alone
    --num-levels 100 --num-envs 64 --num-steps 16 --num-minibatches 4 --gamma 0.9 --learning-rate 2e-3
    --total-timesteps 40960 --no-cuda --no-bf16
  methods: [ppo, dualadv, no-attack, weak-defence, daac, distill, eq19]
  games: ["benchmark.maze.env:Maze-v0"]
  seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  needs_gpu: false

maze-demo:
  <<: *maze
  summary: PPO beside the dual agents on that maze
  methods: [ppo, dualadv]
  seeds: [1, 2, 3, 4, 5]
