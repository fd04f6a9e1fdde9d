"""Who is asking, and what they may do now."""

from turnseal.identity.principal import DEFAULT_TENANT, EVERY_TENANT, Caller, Principal

__all__ = ["DEFAULT_TENANT", "EVERY_TENANT", "Caller", "Principal"]
