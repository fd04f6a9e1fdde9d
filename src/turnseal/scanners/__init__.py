"""Scanners, and the runtime of the trained detector."""
