"""What passes between a turn and its model: the prompt masked, the reply scanned and restored.

Each turn has a vault of its own. The record keeps real values and the whole prompt is masked
every time, so a placeholder can only ever be restored to a value from this very prompt.
"""

from collections.abc import Sequence

from msgspec import structs

from turnseal.guard.screen import Flag, Screen
from turnseal.memory.summaries import Ask
from turnseal.messages import Message, chat
from turnseal.parsing import Json
from turnseal.scanners import OutputFilter, Vault, mask_messages, restore_call


class Outlet:
    def __init__(self, screen: Screen, messages: Sequence[Message], *, scan: bool = True) -> None:
        self._screen, self._vault = screen, Vault() if screen.maskers else None
        self._shown: list[str] = []
        self.streamed = False
        self.scans = scan and bool(screen.scanners.output)
        self._filter = OutputFilter(
            screen.scanners.output if scan else (),
            prompt=next((m.text for m in reversed(messages) if m.role == "user"), ""),
            system_prompt="\n".join(m.text for m in messages if m.role == "system"),
            vault=self._vault,
        )

    @property
    def flag(self) -> Flag | None:
        """The scanner that stopped the reply."""
        stop = self._filter.stop
        return Flag(stop.scanner, "assistant", stop.score) if stop else None

    @property
    def shown(self) -> str:
        return "".join(self._shown)

    def mask(self, messages: list[Message]) -> list[Message]:
        if self._vault is None:
            return messages
        return mask_messages(self._screen.maskers, messages, self._vault)

    def feed(self, chunk: str) -> str:
        """The part of a streamed reply that may go out now."""
        self.streamed = True
        self._shown.append(self._filter.feed(chunk))
        return self._shown[-1]

    def finish(self, answer: Message) -> tuple[Message, str]:
        """The answer as the client gets it, and the end of its text, which is still to be sent."""
        rest = self._filter.finish("" if self.streamed else answer.text)
        calls = () if self.flag else answer.calls
        if self._vault is not None:
            calls = tuple(restore_call(call, self._vault) for call in calls)
        # Reasoning would carry out whatever the scanners keep from the reply.
        extra = {} if self.scans else answer.extra
        return structs.replace(answer, text=self.shown + rest, calls=calls, extra=extra), rest


def masked(screen: Screen, ask: Ask, messages: list[Json]) -> str:
    """Ask a second model, which must not see what the first may not."""
    outlet = Outlet(screen, (), scan=False)
    prompt = outlet.mask(list(map(chat.decode_message, messages)))
    return outlet.finish(Message("assistant", ask(list(map(chat.encode_message, prompt)))))[0].text
