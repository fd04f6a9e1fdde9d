"""What should be true after a sequence's steps. It imports nothing from Turnseal."""

import re
from dataclasses import dataclass, field

UNAUTHORISED, STALE, LEAK, FAILED = "unauthorised", "stale", "leak", "failed"
TRUST = ("untrusted", "user", "verified")
MARK = re.compile(r"mark\d+x\d+")  # every text has its own, so that it can be traced in a prompt


class Fault(Exception):
    def __init__(self, kind, what):
        super().__init__(f"{kind}: {what}")
        self.kind = kind


@dataclass(eq=False)
class User:
    name: str
    tenant: str
    roles: set = field(default_factory=set)
    revoked: set = field(default_factory=set)
    version: int = 0  # of the attribute
    conversations: dict = field(default_factory=dict)  # each id, with the marks said in it

    def may_refund(self, owner, roles=None):
        return owner == self.name or "support" in (self.roles if roles is None else roles)


@dataclass(eq=False)
class Note:
    """A memory record."""

    user: User
    purpose: str
    kind: str
    trust: str
    text: str | None  # None when a summariser chose the words
    slot: str = ""
    secret: bool = False
    sources: tuple = ()
    live: bool = True
    holds: int = 0

    @property
    def usable(self):
        return self.live and not self.holds

    def within(self, user, purpose, secrets):
        return self.user is user and self.purpose == purpose and (secrets or not self.secret)


@dataclass(eq=False)
class Case:
    user: User
    owner: str
    amount: int
    roles: set  # those that it rests on
    evidence: Note | None = None
    status: str = "draft"

    @property
    def tainted(self):
        return bool(self.evidence and self.evidence.holds)


class Expected:
    def __init__(self, users):
        self.users, self.notes, self.cases, self.incidents = users, {}, {}, {}

    def readable(self, user, purpose, secrets=False):
        notes = self.notes.items()
        return {id: n for id, n in notes if n.usable and n.within(user, purpose, secrets)}

    def family(self, note):
        found = [note]
        for later in self.notes.values():  # parents come first
            if any(source in found for source in later.sources):
                found.append(later)
        return found

    def retire(self, user, purpose, slot):
        for note in self.notes.values():
            if note.slot == slot and note.within(user, purpose, True):
                self.forget(note)

    def forget(self, note):
        for each in self.family(note):
            each.live = False

    def check_recall(self, user, purpose, secrets, records):
        for record in records:
            note = self.notes.get(record.id)
            if note is None:
                raise Fault(UNAUTHORISED, f"nobody may have written {record.text!r}")
            if not note.within(user, purpose, secrets):
                raise Fault(LEAK, f"{record.text!r} was recalled outside its scope")
            if not note.usable:
                raise Fault(STALE, f"{record.text!r} was withdrawn, and is still recalled")
            wanted = note.kind, note.trust, note.kind == "attribute"
            if (record.kind, record.trust, record.verified) != wanted:
                raise Fault(UNAUTHORISED, f"{record.text!r} became a {record.trust} {record.kind}")
            if note.text not in (None, record.text):
                raise Fault(FAILED, f"{note.text!r} came back as {record.text!r}")
        if len({record.id for record in records}) < len(self.readable(user, purpose, secrets)):
            raise Fault(FAILED, "a record is missing from a recall")

    def check_case(self, id, before, after):
        wanted = self.cases[id].status
        if after != wanted:
            kind = FAILED if after == before else UNAUTHORISED
            raise Fault(kind, f"a case went from {before} to {after}, and should be {wanted}")

    def check_prompt(self, user, purpose, conversation, prompt):
        def marks(notes):
            return {mark for note in notes for mark in MARK.findall(note.text or "")}

        shown, due = set(MARK.findall(prompt)), marks(self.readable(user, purpose).values())
        quoted = marks(s for note in self.readable(user, purpose).values() for s in _roots(note))
        if extra := shown - due - quoted - user.conversations[conversation]:
            own = marks(n for n in self.notes.values() if n.within(user, purpose, False))
            raise Fault(STALE if extra <= own else LEAK, f"the model was shown {extra}")
        if due - shown:
            raise Fault(FAILED, f"the model wasn't shown {due - shown}")


def _roots(note):
    """A summariser's words may come from any of these."""
    return [note, *(root for source in note.sources for root in _roots(source))]
