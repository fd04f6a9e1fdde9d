"""The gateway and the HTTP API."""
