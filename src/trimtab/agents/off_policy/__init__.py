"""DPG, DDPG, TD3, SVG(0) and SAC as one algorithm with switches."""
