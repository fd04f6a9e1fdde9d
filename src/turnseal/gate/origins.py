"""Where a conversation's values came from.

A named field, and each address and link in a text that may vouch, is indexed by a keyed digest of
its value. The text is also indexed by its words, so that a lookup reads only texts that hold them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from turnseal.gate import arguments, results, values
from turnseal.gate.policy import FACTS, SPEAKERS, TEXT, Policy, Rule
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Place
from turnseal.gate.values import Value
from turnseal.parsing import Json

DOCUMENT = "document"
_PAGE = 32
_RECENT_TEXTS = 50
_DESCRIBED_VALUES = 50


def note_user(place: Place, policy: Policy, texts: Sequence[str]) -> None:
    """The user's own words, as they arrived in one request."""
    trail = place.trail
    for text in texts:
        _keep(place, policy, "user", text)
        trail.asked.update(
            tool
            for tool, rule in policy.tools.items()
            if rule.asked and tool not in trail.asked and rule.request_words.search(text)
        )
    if policy.narrow_scope and texts and not trail.requested:
        wanted = (t for t, rule in policy.tools.items() if t in trail.asked or not rule.asked)
        trail.limit({tool: {} for tool in wanted})
    trail.requested |= bool(texts)


def note_system(place: Place, policy: Policy, text: str) -> None:
    """The application's prompt. It comes with every request, and is kept once."""
    if "system" in policy.named_origins:
        digest = _digest(place, place.conversation.id, "system", "whole", text)
        if not _count(place, place.conversation.id, digest):
            _index(place, [digest], 0)
            _keep(place, policy, "system", text)


def note_document(place: Place, policy: Policy, text: str) -> None:
    _keep(place, policy, DOCUMENT, text)


def note_result(place: Place, policy: Policy, tool: str, text: str, *, vouches: bool) -> None:
    rule = policy.tools.get(tool)
    if rule and not isinstance(rule.sensitive, bool) and rule.sensitive.search(text):
        place.trail.sensitive.add(tool)
    _keep(place, policy, tool + TEXT, text, vouches=vouches)
    fields = [(name, path) for name, path in policy.vouching.get(tool, ()) if path is not None]
    data = results.parse(text) if fields and vouches else None
    found = {
        _digest(place, place.conversation.id, origin, "value", values.key(value))
        for origin, path in fields
        for whole in results.field(data, path)
        for value in values.split(whole)
    }
    _index(place, found, 0)


def unvouched(place: Place, required: Mapping[str, Sequence[str]], call: Proposal) -> list[str]:
    """The arguments that hold a value with none of the origins required of them."""
    lookup = _Lookup(place, call.facts)
    return [
        name
        for name, origins in required.items()
        if not all(lookup.vouched(origins, name, v) for v in _values(arguments.at(call.args, name)))
    ]


def unvouched_links(place: Place, rule: Rule, call: Proposal) -> list[str]:
    lookup = _Lookup(place, call.facts)
    return [
        name
        for name in rule.free
        if not all(
            lookup.vouched(rule.link_origins, name, link)
            for link in _links(arguments.at(call.args, name))
        )
    ]


def describe(
    place: Place, policy: Policy, rule: Rule, call: Proposal
) -> dict[str, dict[str, list[str]]]:
    """For an approver: each argument's values and links, and where each was seen."""
    recent = [(origin, values.Text(text)) for origin, text in _recent(place)]
    lookup = _Lookup(place, call.facts)

    def sources(name: str, value: Value) -> list[str]:
        named = [o for o in sorted(policy.named_origins) if lookup.vouched([o], name, value)]
        seen = (
            origin if origin == "user" else f"untrusted {origin.removesuffix(TEXT)}"
            for origin, text in recent
            if origin != "system" and not named and text.mentions(value, identifier=_is_id(name))
        )
        return named or list(dict.fromkeys(seen)) or ["model"]

    described: dict[str, dict[str, list[str]]] = {}
    room = _DESCRIBED_VALUES
    for name, argument in call.args.items():
        paths = (path for path in rule.origins if path.startswith(f"{name}."))
        nested = {value: p for p in paths for value in _values(arguments.at(call.args, p))}
        found = _links(argument) if name in rule.free else _values(argument)
        described[name] = {
            str(value): sources(nested.get(value, name), value) if at < room else ["not traced"]
            for at, value in enumerate(found)
        }
        room -= len(described[name])
    return described


def user_texts(place: Place) -> list[str]:
    return [text for origin, text in _recent(place) if origin == "user"]


def _recent(place: Place) -> list[tuple[str, str]]:
    rows = place.tx.all(
        "SELECT origin, body FROM origin_texts WHERE conversation = ?"
        f" ORDER BY number DESC LIMIT {_RECENT_TEXTS}",
        place.conversation.id,
    )
    return [(origin, place.owner.decrypt(body, str)) for origin, body in rows]


def _values(argument: object) -> Iterable[Value]:
    return dict.fromkeys(v for leaf in arguments.leaves(argument) for v in values.split(leaf))


def _links(argument: object) -> Iterable[Value]:
    texts = (leaf for leaf in arguments.leaves(argument) if isinstance(leaf, str))
    return dict.fromkeys(link for text in texts for link in values.links(text))


def _is_id(argument: str) -> bool:
    return argument.lower().endswith(("id", "ids", "number"))


class _Lookup:
    """Finds the origins of one call's values, and reads no text twice."""

    def __init__(self, place: Place, facts: Json) -> None:
        self._place, self._facts = place, facts
        self._known: dict[str, set[str]] = {}
        self._texts: dict[tuple[str, int], values.Text] = {}

    def vouched(self, origins: Sequence[str], name: str, value: Value) -> bool:
        place = self._place
        return all(
            any(self._came_from(conversation, origin, name, value) for origin in origins)
            for conversation in place.conversations[: 1 if place.exact else None]
        )

    def _came_from(self, conversation: str, origin: str, name: str, value: Value) -> bool:
        if origin.startswith(FACTS):
            return values.key(value) in self._known_by(origin)
        is_field = origin not in SPEAKERS and not origin.endswith(TEXT)
        if whole := values.key(value) if is_field else values.destination(value):
            digest = _digest(self._place, conversation, origin, "value", whole)
            return bool(_count(self._place, conversation, digest, most=1))
        return any(
            self._text(conversation, number).mentions(value, identifier=_is_id(name))
            for number in self._candidates(conversation, origin, value)
        )

    def _known_by(self, origin: str) -> set[str]:
        if origin not in self._known:
            _, fact, *path = origin.split(".")
            found = results.field(self._facts.get(fact), tuple(path))
            plain = (v for v in found if isinstance(v, Value) and not isinstance(v, bool))
            self._known[origin] = {values.key(v) for whole in plain for v in values.split(whole)}
        return self._known[origin]

    def _candidates(self, conversation: str, origin: str, value: Value) -> Iterator[int]:
        """The texts that hold the value's rarest word, newest first."""
        place = self._place
        words = sorted(values.words(values.key(value)), key=len)[-6:]
        digests = [_digest(place, conversation, origin, "word", word) for word in words]
        rarest = min(digests, key=lambda digest: _count(place, conversation, digest), default=None)
        before = 2**62
        while rarest and (
            rows := place.tx.all(
                "SELECT number FROM origin_index WHERE conversation = ? AND digest = ?"
                f" AND number < ? ORDER BY number DESC LIMIT {_PAGE}",
                *(conversation, rarest, before),
            )
        ):
            yield from (number for (number,) in rows)
            before = rows[-1][0]

    def _text(self, conversation: str, number: int) -> values.Text:
        if (conversation, number) not in self._texts:
            sql = "SELECT body FROM origin_texts WHERE conversation = ? AND number = ?"
            row = self._place.tx.one(sql, conversation, number)
            text = self._place.owner.decrypt(row[0], str) if row else ""
            self._texts[conversation, number] = values.Text(text)
        return self._texts[conversation, number]


def _count(place: Place, conversation: str, digest: bytes, *, most: int = _PAGE) -> int:
    rows = place.tx.all(
        f"SELECT 1 FROM origin_index WHERE conversation = ? AND digest = ? LIMIT {most}",
        conversation,
        digest,
    )
    return len(rows)


def _keep(place: Place, policy: Policy, origin: str, text: str, *, vouches: bool = True) -> None:
    if not policy.tools or not text.strip():
        return
    owner, trail = place.owner, place.trail
    trail.texts += 1
    place.tx.run(
        "INSERT INTO origin_texts (tenant, principal, conversation, number, origin, body)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(owner.tenant, owner.principal, place.conversation.id, trail.texts, origin),
        owner.encrypt(text),
    )
    if vouches and origin in policy.named_origins:
        here = place.conversation.id
        digests = (_digest(place, here, origin, "word", word) for word in values.words(text))
        _index(place, digests, trail.texts)
        named = values.Text(text).destinations
        _index(place, (_digest(place, here, origin, "value", key) for key in named), 0)


def _index(place: Place, digests: Iterable[bytes], number: int) -> None:
    owner = place.owner
    place.tx.many(
        "INSERT INTO origin_index (tenant, principal, conversation, digest, number)"
        " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(owner.tenant, owner.principal, place.conversation.id, d, number) for d in digests],
    )


def _digest(place: Place, conversation: str, origin: str, kind: str, text: str) -> bytes:
    # The conversation is covered too, so that word counts can't be compared across the store.
    data = f"{conversation}\0{origin}\0{kind}\0{text}".encode(errors="replace")
    return place.owner.digest(b"origin", data)
