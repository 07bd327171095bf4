"""Learners and the policy."""
