"""Scan a reply as it streams, and let each sentence go as soon as it has passed."""

from collections.abc import Iterable
from typing import NamedTuple

from turnseal import limits
from turnseal.errors import TooLarge, Unavailable
from turnseal.scanners.base import Scanner, failing_closed
from turnseal.scanners.matcher import Matcher, Replacement, replaced
from turnseal.scanners.personal import Deanonymize
from turnseal.scanners.plugins import Pluggable, adopt
from turnseal.scanners.scan import named
from turnseal.scanners.sentences import SENTENCE_END
from turnseal.scanners.vault import Placeholders

_CONTEXT = 300  # characters already released that are read again with each sentence
_LONG_SENTENCE = 400  # characters that may wait for a sentence to end
_LOOKAHEAD = 100  # held back from a cut inside a sentence, since a match may lie across it
_LONGEST_HOLD = 8192  # A private key fits.


class Stop(NamedTuple):
    scanner: str
    score: float


class OutputFilter:
    """One reply's filter. Send what `feed` and `finish` return, until `stop` is set.

    A scanner that redacts changes the text and lets the reply go on; any other stops it.
    Placeholders are restored last, so the user's own data is not mistaken for a leak.
    After an error, nothing more is released.
    """

    def __init__(
        self,
        scanners: Iterable[Pluggable],
        *,
        prompt: str = "",
        system_prompt: str = "",
        vault: Placeholders | None = None,
    ) -> None:
        self.stop: Stop | None = None
        self.redacted: set[str] = set()  # the scanners that changed something
        own = [scanner.bound(vault, system_prompt) for scanner in adopt(scanners)]
        restorers = [scanner for scanner in own if isinstance(scanner, Deanonymize)]
        self._restorer = next(iter(restorers), None if vault is None else Deanonymize(vault))
        checks = dict(named(scanner for scanner in own if scanner not in restorers))
        self._at_end = {name: s for name, s in checks.items() if s.whole}
        running = {name: s for name, s in checks.items() if not s.whole}
        self._matchers = {name: s for name, s in running.items() if isinstance(s, Matcher)}
        self._judges = {name: s for name, s in running.items() if not isinstance(s, Matcher)}
        self._prompt = prompt
        self._chunks: list[str] = []
        self._size = 0
        self._context = self._pending = ""
        self._tried = 0  # the length of `_pending` at the last scan
        self._failed = False

    def feed(self, chunk: str) -> str:
        """Take the next piece of the reply, and return the text that may be sent now."""
        return self._take(chunk, last=False)

    def finish(self, chunk: str = "") -> str:
        """Take the last piece, or all of a reply that wasn't streamed, and return the rest."""
        return self._take(chunk, last=True)

    def _take(self, chunk: str, *, last: bool) -> str:
        if self._failed:
            raise Unavailable("An output scanner failed, so the rest of the reply was withheld.")
        if self.stop:
            return ""
        self._failed = True
        self._size += len(chunk)
        if self._size > limits.TEXT_CHARS:
            raise TooLarge(f"The reply has more than {limits.TEXT_CHARS:,} characters.")
        self._chunks.append(chunk)
        self._pending += chunk
        with failing_closed("An output scanner"):
            released = self._finish() if last else self._advance(len(chunk))
        self._failed = False
        return "" if self.stop else released

    def _finish(self) -> str:
        reply = "".join(self._chunks)
        for name, scanner in self._at_end.items() if reply.strip() else ():
            verdict = scanner.scan(self._prompt, reply)
            if not verdict.valid:
                self.stop = Stop(name, verdict.score)
                return ""
        return self._release(len(self._pending), len(self._pending))

    def _advance(self, fresh: int) -> str:
        pending = self._pending
        if not self._matchers and not self._judges:
            return self._release(len(pending), self._settled(len(pending)))
        ends = SENTENCE_END.finditer(pending, max(len(pending) - fresh - 3, self._tried - 3, 0))
        end = max((match.end() for match in ends), default=0)
        if end > len(pending) - fresh and len(pending) - end < _LONG_SENTENCE:
            # Something held over many sentences is scanned less and less often.
            if self._tried > _LONG_SENTENCE and len(pending) < self._tried * 1.2:
                return ""
            return self._release(end, self._settled(end))
        if len(pending) < self._tried + _LONG_SENTENCE:
            return ""
        end = len(pending)
        if end > _LONGEST_HOLD:
            return self._release(end, end - _LOOKAHEAD)
        word_end = pending.rfind(" ", 0, end - _LOOKAHEAD) + 1
        return self._release(end, min(word_end, self._settled(end)))

    def _settled(self, end: int) -> int:
        """How much of the pending text, up to `end`, no later text can make part of a match."""
        window, known = self._context + self._pending[:end], len(self._context)
        starts = [matcher.unfinished(window) - known for matcher in self._matchers.values()]
        if self._restorer:
            starts.append(self._restorer.unfinished(self._pending[:end]))
        held = end - max(min(starts, default=end), 0)
        return end - (held if held <= _LONGEST_HOLD else _LOOKAHEAD)

    def _release(self, end: int, cut: int) -> str:
        """Read the pending text up to `end`, and let it go up to `cut`."""
        found = self._matches(end)
        restored = self._restorer.replacements([self._pending[:end]])[0] if self._restorer else []
        for name, match in sorted(
            [*found, *(("", r) for r in restored)], key=lambda f: -f[1].start
        ):
            if match.start < cut < match.end:
                cut = match.start
                if not cut and end > _LONGEST_HOLD:
                    self.stop = Stop(name, 1.0)  # too long to hold, and unsafe to let go in part
        changes = [match for match in restored if match.end <= cut]
        for name, match in (item for item in found if item[1].start < cut):
            if self._matchers[name].redact:
                self.redacted.add(name)
                changes.append(match)
            else:
                self.stop = self.stop or Stop(name, 1.0)
        passed, self._pending = self._pending[:cut], self._pending[cut:]
        self._tried = len(self._pending)
        text = self._judged(passed, changes) if passed.strip() else replaced(passed, changes)
        self._context = _tail(self._context + passed)
        return text

    def _matches(self, end: int) -> list[tuple[str, Replacement]]:
        """Matches that reach into the pending text, by their place in it."""
        window, known = self._context + self._pending[:end], len(self._context)
        return [
            (name, Replacement(max(start - known, 0), stop - known, new))
            for name, matcher in self._matchers.items()
            for start, stop, new in matcher.replacements([window])[0]
            if stop > known
        ]

    def _judged(self, passed: str, changes: list[Replacement]) -> str:
        window = self._context + passed
        rewriters: list[Scanner] = []
        for name, scanner in self._judges.items() if not self.stop else ():
            verdict = scanner.scan(self._prompt, window)
            if not verdict.valid:
                self.stop = Stop(name, verdict.score)
                return ""
            if verdict.text != window:
                self.redacted.add(name)
                rewriters.append(scanner)
        text = replaced(passed, changes)
        # A plugged-in scanner doesn't say where its changes lie, so it redoes the new text alone.
        for scanner in rewriters:
            text = scanner.scan(self._prompt, text).text
        return text


def _tail(text: str) -> str:
    """The end of a text, from the start of a word."""
    if len(text) <= _CONTEXT:
        return text
    return text[max(text.find(" ", -_CONTEXT, -_CONTEXT // 2) + 1, len(text) - _CONTEXT) :]
