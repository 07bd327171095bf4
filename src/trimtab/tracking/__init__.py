"""Sends runs to MLflow and Weights & Biases, from processes that training never waits for."""
