"""The module that run folders name for the slides' toy tasks: --env-id benchmark.wpo_spo_envs:NChain-v0"""

import benchmark.studies.envs  # noqa: F401
