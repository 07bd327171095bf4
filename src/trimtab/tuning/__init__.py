"""Searches for settings, with trials that train as the runs of a study do."""
