"""Tools for running a deployment: self-tests, and fitting thresholds to recorded traffic."""
