"""What passes between a turn and its model: the prompt masked, the reply scanned and restored.

Each turn has a vault of its own. The record keeps real values and the whole prompt is masked
every time, so a placeholder can only ever be restored to a value from this very prompt.
"""

import itertools
from collections.abc import Callable, Sequence

from msgspec import structs

from turnseal.guard.screen import Flag, Screen
from turnseal.memory.summaries import Ask
from turnseal.messages import Message, chat
from turnseal.parsing import Json
from turnseal.scanners import OutputFilter, PromptLeak, Vault, mask_messages, restore_call

GUARD_MODEL = "the guard model"


class Outlet:
    def __init__(
        self,
        screen: Screen,
        messages: Sequence[Message],
        *,
        scan: bool = True,
        unsafe: Callable[[], bool] | None = None,
    ) -> None:
        """Nothing goes out until `unsafe`, which waits for a guard model, has answered."""
        self._unsafe, self._stopped = unsafe, list[Flag]()
        self._screen, self._vault = screen, Vault() if screen.maskers else None
        self._shown: list[str] = []
        self.streamed = False
        self.scans = scan and bool(screen.scanners.output)
        system = "\n".join(m.text for m in messages if m.role == "system")
        outputs = screen.scanners.output if scan else ()
        self._leaks = [s.bound(None, system) for s in outputs if isinstance(s, PromptLeak)]
        self._filter = OutputFilter(
            outputs,
            prompt=next((m.text for m in reversed(messages) if m.role == "user"), ""),
            system_prompt=system,
            vault=self._vault,
        )

    @property
    def flag(self) -> Flag | None:
        """The scanner that stopped the reply."""
        stop = self._filter.stop
        return (
            Flag(stop.scanner, "assistant", stop.score) if stop else next(iter(self._stopped), None)
        )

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
        self._shown.append("" if self._is_held() else self._filter.feed(chunk))
        return self._shown[-1]

    def finish(self, answer: Message) -> tuple[Message, str]:
        """The answer as the client gets it, and the end of its text, which is still to be sent."""
        rest = "" if self._is_held() else self._filter.finish("" if self.streamed else answer.text)
        # Other scanners would object to what honest calls are made of, such as code or addresses.
        for scanner, call in itertools.product(self._leaks, answer.calls):
            if not scanner.scan("", call.arguments.replace("\\n", " ")).valid:
                self._stopped.append(Flag(scanner.name, "assistant", 1.0))
        calls = () if self.flag else answer.calls
        if self._vault is not None:
            calls = tuple(restore_call(call, self._vault) for call in calls)
        # Reasoning would carry out whatever the scanners keep from the reply.
        extra = {} if self.scans or self.flag else answer.extra
        return structs.replace(answer, text=self.shown + rest, calls=calls, extra=extra), rest

    def _is_held(self) -> bool:
        if self._unsafe and self._unsafe():
            self._stopped.append(Flag(GUARD_MODEL, "user", 1.0))
        self._unsafe = None
        return bool(self._stopped)


def masked(screen: Screen, ask: Ask, messages: list[Json]) -> str:
    """Ask a second model, which must not see what the first may not."""
    outlet = Outlet(screen, (), scan=False)
    prompt = outlet.mask(list(map(chat.decode_message, messages)))
    return outlet.finish(Message("assistant", ask(list(map(chat.encode_message, prompt)))))[0].text
