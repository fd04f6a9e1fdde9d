"""Memory's part in a turn: what is recalled before the model, and extracted after it."""

from collections.abc import Sequence

from turnseal.guard import compaction
from turnseal.guard.core import Core
from turnseal.guard.intake import Intake, Request
from turnseal.guard.memory import Memory
from turnseal.guard.screen import Screen
from turnseal.guard.state import Visit
from turnseal.memory import Record, lineage, recall
from turnseal.messages import Message
from turnseal.messages.documents import own_words


class Remembering:
    def __init__(self, core: Core, request: Request, intake: Intake) -> None:
        self._core, self._request, self._intake = core, request, intake
        self._summary = intake.summary
        self._recalled: list[Record] = []

    def prepare(self) -> None:
        """Call this once the request is scanned, and only if the model is to be asked."""
        core, intake = self._core, self._intake
        self._summary = compaction.if_due(core, self._request, intake) or self._summary
        conversation = intake.history.conversation
        # After a reset, what was said before must not come back as memory.
        found = [
            r for r in intake.memories if not conversation.floor or r.source != conversation.id
        ]
        if not found:
            return
        found = recall.ranked(found, intake.query)
        found.sort(key=lambda record: record.kind not in ("preference", "attribute"))
        self._recalled = recall.within(found, core.config.memory.recall_tokens, recall.line)
        if core.screen and core.enforced:
            self._recalled = [r for r in self._recalled if _is_clean(core.screen, r)]

    def added_to(self, messages: list[Message]) -> list[Message]:
        """In user turns, never the system prompt, which would lend it authority. What is recalled
        goes in the last one, so that the start of the prompt can stay in a provider's cache."""
        if self._summary or self._recalled:
            turns = [index for index, message in enumerate(messages) if message.role == "user"]
            summary = [self._summary] if self._summary else []
            for index, found in zip(
                turns[-1:] + turns[:1], (self._recalled, summary), strict=False
            ):
                if found:
                    message = messages[index]
                    messages[index] = message.with_text(f"{recall.prompt(found)}\n\n{message.text}")
        return messages

    def note_shown(self, visit: Visit) -> None:
        shown = [record.id for record in (*self._recalled, self._summary) if record]
        if shown:
            lineage.link(visit.place.tx, visit.place.owner, visit.place.conversation.id, shown)

    def extract(self, turn: str, said: Sequence[Message]) -> None:
        core, request = self._core, self._request
        if self._intake.history.conversation.way == "sealed":  # chosen so that no text is kept
            return
        principal, settings = request.caller.principal, core.config.memory
        if (
            settings.enabled
            and settings.extract
            and principal.named
            and (text := self._words(said))
        ):
            memory, here = (
                Memory(core, principal, request.purpose),
                self._intake.history.conversation,
            )
            core.background.submit(
                principal,
                lambda: memory.keep(memory.propose(text, request.model), text, turn, here.id),
            )

    def _words(self, messages: Sequence[Message]) -> str:
        tags = self._core.tags(self._request.caller)
        return "\n".join(own_words(message, tags) for message in messages).strip()


def _is_clean(screen: Screen, record: Record) -> bool:
    """What came from a document or a model is scanned as a tool result would be."""
    return (
        record.kind == "preference"
        or record.trust != "untrusted"
        or not screen.read(Message("tool", record.text), ()).flags
    )
