"""Tools for running a deployment: fitting its thresholds to recorded traffic."""
