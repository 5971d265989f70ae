"""The WPO/SPO studies: their envs, plan, baselines and report."""
