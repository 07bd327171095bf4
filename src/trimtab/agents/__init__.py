"""The two families of agents, their compiled calls, and the policy."""
