"""Who is asking, and what they may do now."""

from turnseal.identity.principal import DEFAULT_TENANT, Caller, Principal
from turnseal.store.tenants import EVERY_TENANT

__all__ = ["DEFAULT_TENANT", "EVERY_TENANT", "Caller", "Principal"]
