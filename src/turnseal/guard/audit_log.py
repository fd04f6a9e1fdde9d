"""The audit log as an operator reads it."""

from turnseal.guard.access import Access
from turnseal.guard.core import Core


class AuditLog:
    def __init__(self, core: Core, access: Access) -> None:
        self._core, self._access = core, access
