"""What Turnseal tells the outside: notices, webhooks, logs and traces."""
