"""Speed measurements against Stable-Baselines3 and SBX. See docs/results.md."""
