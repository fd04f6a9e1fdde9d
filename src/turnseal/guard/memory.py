"""One principal's memory, for one purpose, up to one classification."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec

from turnseal import audit, limits
from turnseal.errors import Denied, InvalidInput
from turnseal.gate import arguments as tool_arguments
from turnseal.gate import origins
from turnseal.guard.core import Core
from turnseal.identity import Principal, roles
from turnseal.memory import (
    Record,
    incidents,
    lineage,
    proposals,
    recall,
    records,
    search,
    summaries,
)
from turnseal.memory.records import Origin
from turnseal.memory.settings import Classification
from turnseal.memory.writing import Provenance, Writer, check_scope, check_text
from turnseal.parsing import Json
from turnseal.store import Owner, Transaction, conversations

SUMMARY_CHARS = 2000


class Memory:
    """It reads records up to `classification`, and writes them at it."""

    def __init__(
        self,
        core: Core,
        principal: Principal,
        purpose: str | None = None,
        classification: Classification | None = None,
        writer: str = "application",
    ) -> None:
        if not principal.named:
            raise Denied("With no end user named, there is no memory.", rule="caller")
        self._core, self._principal, self._writer = core, principal, writer
        self._settings = settings = core.config.memory
        self.purpose = settings.purpose if purpose is None else purpose
        self.classification = classification or settings.classification
        check_scope(self.purpose, self.classification)

    def save_preference(self, name: str, value: object, *, evidence: str = "") -> Record:
        with self.writing(Provenance(self._writer, "user", evidence)) as writer:
            return writer.preference(name, value)

    def save_case_claim(
        self,
        text: str,
        *,
        evidence: str,
        origin: Literal["user", "document"] = "user",
        source: str = "",
    ) -> Record:
        """Keep what someone said, as their claim. `evidence` says where to find them saying it."""
        if origin not in ("user", "document"):
            raise InvalidInput("A claim's origin is `user` or `document`.")
        check_text("A claim's evidence", evidence, limits.CLAIM_CHARS)
        with self.writing(Provenance(self._writer, origin, evidence, source)) as writer:
            return writer.claim(text)

    def save_summary(self, text: str, *, sources: Sequence[str]) -> Record:
        with self.writing(Provenance(self._writer, "model")) as writer:
            return writer.summary(text, writer.sources(sources))

    def summarise(self, sources: Sequence[str]) -> Record:
        """Have the memory model write the summary, with each speaker's words kept apart."""
        provenance = Provenance("summariser", "model")
        with self.writing(provenance) as writer:
            texts = summaries.by_speaker(writer.sources(sources))
        parts = summaries.summarise(texts, self._core.memory_model(), SUMMARY_CHARS)
        with self.writing(provenance) as writer:
            return writer.summary(summaries.text_of(parts), writer.sources(sources), parts=parts)

    def forget(self, id: str) -> None:
        """Delete a record, and the summaries that repeat it."""
        with self.writing(Provenance(self._writer, "user")) as writer:
            writer.forget(id)

    def recall(
        self, query: str = "", *, tokens: int | None = None, conversation: str | None = None
    ) -> list[Record]:
        """The most relevant first, and then the newest. Name the conversation that they are for,
        so that a quarantine can follow them into whatever its model writes."""
        with self._reading() as (tx, owner):
            scope = tx, owner, self.purpose, self.classification
            if tokens is None:
                found = records.in_scope(*scope)
            else:
                found = search.candidates(*scope, query, tokens)
        found = recall.ranked(found, query) if query else found
        if tokens is not None:
            found = recall.within(found, tokens, lambda record: record.text)
        if conversation is not None:
            with self._reading() as (tx, owner):
                id = conversations.get(tx, owner, conversation).id
                lineage.link(tx, owner, id, (record.id for record in found))
        return found

    def prompt(self, found: Sequence[Record]) -> str:
        """Records as attributed, quoted data, marked so that they vouch for nothing."""
        return recall.prompt(found)

    def cache_key(self) -> str:
        """It changes with the principal, purpose, classification, roles and records."""
        principal = self._core.proposer.current(self._principal)
        with self._reading() as (tx, owner):
            held = roles.still_held(tx, owner, principal)
            state = records.mark(tx, owner, ""), records.next_expiry(tx, owner)
        covered = msgspec.json.encode((self.purpose, self.classification, held, state))
        return owner.digest(b"cache", covered).hex()

    def extract(self, said: str, *, evidence: str) -> list[Record]:
        """Have the memory model propose records from the user's own words."""
        check_text("The text", said, limits.TEXT_CHARS)
        return self.keep(self.propose(said), said, evidence, "")

    @property
    def tools(self) -> list[Json]:
        return proposals.tools(self._settings.schema_of_preferences)

    def run_tool(
        self, name: str, arguments: str | Mapping[str, Any], *, conversation: str
    ) -> Record:
        """Run a call that the model made to one of `tools`, in that conversation."""
        schema = {tool["function"]["name"]: tool["function"]["parameters"] for tool in self.tools}
        if name not in schema:
            raise Denied(f"Memory has no tool {name[:60]!r}.", rule="unknown_tool")
        try:
            args = (
                tool_arguments.parse(arguments) if isinstance(arguments, str) else dict(arguments)
            )
            tool_arguments.check(args, schema[name])
        except ValueError as error:
            raise Denied(f"The arguments were refused: {error}.", rule="arguments") from None
        with self._core.visit(self._principal, conversation) as visit:
            place = visit.place
            said = origins.user_texts(place) if "text" in args else []
            quoted = next(filter(None, (proposals.quotation(args["text"], t) for t in said)), None)
            seen = lineage.parents(place.tx, conversation)
            origin: Origin = "user" if quoted else "model"
            provenance = Provenance("model", origin, conversation, conversation, seen)
            writer = self.writer(place.tx, provenance)
            if "text" in args:
                return writer.claim(quoted or args["text"])
            return writer.preference(**args)

    def propose(self, said: str, model: str | None = None) -> proposals.Proposed:
        ask = self._core.memory_model(model)
        if ask is None:
            raise InvalidInput(
                "Outside a turn, extraction needs `memory.model`, with a `url` and a `name`."
            )
        return proposals.extract(ask, self._settings.schema_of_preferences, said)

    def keep(
        self, proposed: proposals.Proposed, said: str, evidence: str, conversation: str
    ) -> list[Record]:
        """Store the proposals that the schema takes. Only a true quotation is the user's."""
        kept = []
        with self._core.store.transaction() as tx:

            def writer(origin: Origin) -> Writer:
                return self.writer(tx, Provenance("extractor", origin, evidence, conversation))

            if conversation:  # the user may have been erased meanwhile
                conversations.get(tx, self._principal.owner(tx), conversation)
            for name, value in (proposed.preferences or {}).items():
                with contextlib.suppress(Denied):
                    kept.append(writer("model").preference(name, value))
            claims = [claim for claim in proposed.claims or () if isinstance(claim, str)]
            for claim in claims[: limits.CLAIMS_PER_TURN]:
                quoted = proposals.quotation(claim, said)
                with contextlib.suppress(Denied, InvalidInput):
                    kept.append(writer("user" if quoted else "model").claim(quoted or claim))
        return kept

    @contextlib.contextmanager
    def writing(self, provenance: Provenance) -> Iterator[Writer]:
        try:
            with self._core.store.transaction() as tx:
                yield self.writer(tx, provenance)
        except Denied as refusal:
            with self._core.store.transaction() as tx:
                detail = {"refused": refusal.rule, "by": provenance.writer}
                audit.record(tx, self._principal.owner(tx), "memory", "", **detail)
            raise

    def writer(self, tx: Transaction, provenance: Provenance) -> Writer:
        owner = self._principal.owner(tx)
        incidents.settle(tx, owner.tenant)
        return Writer(tx, owner, self._settings, self.purpose, self.classification, provenance)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[tuple[Transaction, Owner]]:
        self._core.background.wait(self._principal)
        with self._core.store.transaction() as tx:
            owner = self._principal.owner(tx)
            incidents.settle(tx, owner.tenant)
            yield tx, owner
