"""Rebuilds the shipped detector: `python -m training`."""
