"""The replay buffer, and the ways to draw batches from it."""
