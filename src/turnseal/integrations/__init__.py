"""Turnseal for the stacks that people already run. Each needs its own extra."""
