"""Verified attributes. Each has one source, with a credential of its own."""

from turnseal.errors import Conflict, Denied, InvalidInput
from turnseal.guard.access import Access, require
from turnseal.guard.core import Core
from turnseal.guard.memory import Memory
from turnseal.identity import Principal
from turnseal.memory import Record, incidents, records
from turnseal.memory.writing import Provenance

Value = str | bool | int | float


class AttributeSource:
    def __init__(self, core: Core, secret: str) -> None:
        self._core, self._access = core, Access(core.store, secret)

    def verify(self, who: Principal, name: str, value: Value, *, version: int) -> list[Record]:
        """Set or correct an attribute, for each of its purposes."""
        if not isinstance(value, Value):
            raise InvalidInput("An attribute's value is text, a number or a boolean.")
        return self._write(who, name, value, version)

    def invalidate(self, who: Principal, name: str, *, version: int) -> None:
        self._write(who, name, None, version)

    def _write(self, who: Principal, name: str, value: Value | None, version: int) -> list[Record]:
        if type(version) is not int or not 0 <= version < 2**63:
            raise InvalidInput("A version is a whole number from 0 up, such as a timestamp.")
        with self._access.acting("admin", ("source",)) as (tx, me):
            require(me, who.tenant)
            attribute = self._core.config.memory.attributes.get(name)
            if attribute is None or attribute.source != me.name:
                raise Denied(f"`memory.attributes` gives {me.name} no {name!r}.", rule="writer")
            incidents.settle(tx, who.tenant)
            owner = who.owner(tx)
            # Events arrive late and twice, and an old one must not bring an old value back.
            if version <= (latest := records.mark(tx, owner, name)):
                raise Conflict(f"`{name}` is already at version {latest}.")
            records.set_mark(tx, owner, name, version)
            provenance = Provenance(me.name, "source", f"version {version}", me.name)
            written = [
                Memory(self._core, who, purpose, attribute.classification)
                .writer(tx, provenance)
                .attribute(name, value)
                for purpose in attribute.purposes
            ]
        return [record for record in written if record]
