"""What is attacked: a chat API, any HTTP endpoint, a Python function or the demo shop."""
