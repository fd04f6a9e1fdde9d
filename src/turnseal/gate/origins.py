"""Where a conversation's values came from.

Text that may vouch is indexed by keyed digests of its words, and a named field by a digest of
its value, so a lookup costs the same however long the conversation is.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from turnseal.gate import arguments, results, values
from turnseal.gate.policy import SPEAKERS, TEXT, Policy, Rule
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


def unvouched(place: Place, required: Mapping[str, Sequence[str]], args: Json) -> list[str]:
    """The arguments that hold a value with none of the origins required of them."""
    return [
        name
        for name, origins in required.items()
        if not all(_vouched(place, origins, name, value) for value in _values(args.get(name)))
    ]


def unvouched_links(place: Place, rule: Rule, args: Json) -> list[str]:
    return [
        name
        for name in rule.free
        if not all(
            _vouched(place, rule.link_origins, name, link) for link in _links(args.get(name))
        )
    ]


def describe(
    place: Place, policy: Policy, rule: Rule, args: Json
) -> dict[str, dict[str, list[str]]]:
    """For an approver: each argument's values and links, and where each was seen."""
    rows = place.tx.all(
        "SELECT origin, body FROM origin_texts WHERE conversation = ?"
        f" ORDER BY number DESC LIMIT {_RECENT_TEXTS}",
        place.conversation.id,
    )
    recent = [(origin, place.owner.decrypt(body, str)) for origin, body in rows]

    def sources(name: str, value: Value) -> list[str]:
        named = [o for o in sorted(policy.named_origins) if _vouched(place, [o], name, value)]
        seen = (
            origin if origin == "user" else f"untrusted {origin.removesuffix(TEXT)}"
            for origin, text in recent
            if origin != "system" and not named and values.mentions(text, value)
        )
        return named or list(dict.fromkeys(seen)) or ["model"]

    described: dict[str, dict[str, list[str]]] = {}
    room = _DESCRIBED_VALUES
    for name, argument in args.items():
        found = _links(argument) if name in rule.free else _values(argument)
        described[name] = {
            str(value): sources(name, value) if at < room else ["not traced"]
            for at, value in enumerate(found)
        }
        room -= len(described[name])
    return described


def _values(argument: object) -> Iterable[Value]:
    return dict.fromkeys(v for leaf in arguments.leaves(argument) for v in values.split(leaf))


def _links(argument: object) -> Iterable[Value]:
    texts = (leaf for leaf in arguments.leaves(argument) if isinstance(leaf, str))
    return dict.fromkeys(link for text in texts for link in values.links(text))


def _vouched(place: Place, origins: Sequence[str], name: str, value: Value) -> bool:
    return all(
        any(_came_from(place, conversation, origin, name, value) for origin in origins)
        for conversation in place.conversations[: 1 if place.exact else None]
    )


def _came_from(place: Place, conversation: str, origin: str, name: str, value: Value) -> bool:
    if origin not in SPEAKERS and not origin.endswith(TEXT):
        digest = _digest(place, conversation, origin, "value", values.key(value))
        return bool(_count(place, conversation, digest))
    identifier = name.lower().endswith(("id", "ids", "number"))
    return any(
        values.mentions(text, value, identifier=identifier)
        for text in _candidates(place, conversation, origin, value)
    )


def _candidates(place: Place, conversation: str, origin: str, value: Value) -> Iterator[str]:
    """The texts that hold the value's rarest word, newest first."""
    words = sorted(values.words(values.key(value)), key=len)[-6:]
    digests = [_digest(place, conversation, origin, "word", word) for word in words]
    rarest = min(digests, key=lambda digest: _count(place, conversation, digest), default=None)
    before = 2**62
    while rarest and (
        rows := place.tx.all(
            "SELECT t.number, t.body FROM origin_index i JOIN origin_texts t"
            " ON t.conversation = i.conversation AND t.number = i.number"
            " WHERE i.conversation = ? AND i.digest = ? AND i.number < ?"
            f" ORDER BY i.number DESC LIMIT {_PAGE}",
            *(conversation, rarest, before),
        )
    ):
        yield from (place.owner.decrypt(body, str) for _, body in rows)
        before = rows[-1][0]


def _count(place: Place, conversation: str, digest: bytes) -> int:
    rows = place.tx.all(
        f"SELECT 1 FROM origin_index WHERE conversation = ? AND digest = ? LIMIT {_PAGE}",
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
