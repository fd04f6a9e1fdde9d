"""Turnseal: nothing said in a conversation can manufacture permission."""
