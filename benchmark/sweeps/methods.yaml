# Each method's script, and its flags. A recipe that is not listed here is a method too.
ppo: ppo_procgen.py
daac: daac_procgen.py
dualadv: ppo_dualadv_procgen.py
dropout: ppo_procgen.py --dropout 0.075  # VSOP-3D's rate; MDPO's authors do not give theirs
ppg: ppg_procgen.py --no-keep-last-rollouts  # or each finished run would keep gigabytes of frames
blind: blind_ppo.py

alpha-0.1: ppo_dualadv_procgen.py --alpha 0.1
alpha-10: ppo_dualadv_procgen.py --alpha 10
no-attack: ppo_dualadv_procgen.py --attack-coef 0
no-attack-alternate: ppo_dualadv_procgen.py --attack-coef 0 --update-order alternate
weak-defence: ppo_dualadv_procgen.py --attack-coef 0 --alpha 0.75  # near 0, JS is KL / 4: the attack leaves this much
attack-weak: ppo_dualadv_procgen.py --attack-divergence kl --attack-coef 0.1
eq19: ppo_dualadv_procgen.py --attack-divergence kl --update-order alternate
eq19-simultaneous: ppo_dualadv_procgen.py --attack-divergence kl

ppo-impoola2: ppo_procgen.py
  --encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4
daac-impoola2: daac_procgen.py
  --encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4
dualadv-impoola2: ppo_dualadv_procgen.py
  --encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4
distill-impoola2: distill_procgen.py
  --encoder impoola --encoder-width 2 --encoder-init pytorch --gamma 0.99 --learning-rate 3.5e-4

wpo: wpo_spo_procgen.py --algo wpo
spo: wpo_spo_procgen.py --algo spo
kl: wpo_spo_procgen.py --algo kl
wpo-zero-one: wpo_spo_procgen.py --cost zero-one
