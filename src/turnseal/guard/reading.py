"""The scanners' and the monitor's reading of one request."""

import itertools
from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from turnseal.guard.core import Core
from turnseal.guard.intake import Intake, Request
from turnseal.guard.screen import Finding, Flag, Screen, climb
from turnseal.guard.state import State
from turnseal.history.turns import Digests
from turnseal.messages import Edit, Message, view
from turnseal.trajectory import LEVELS, Level, Trajectory
from turnseal.trajectory.account import Account
from turnseal.trajectory.evidence import REMEMBERED

_SCORED = 32  # user turns that a conversation recognises when they are sent again


class Reading:
    """Only new and changed text is read. With detectors off, nothing is found."""

    def __init__(self, core: Core, request: Request, intake: Intake) -> None:
        caller, self._utility = request.caller, request.utility
        self._core, self._intake, self._history = core, intake, intake.history
        self._tags = None if caller.kind == "end_user" else core.tags(caller)
        self.system = [message for message in intake.messages if message.role == "system"]
        self._of_system = [Finding()] * len(self.system)
        self._findings: dict[int, Finding] = {}
        self._condemned = False
        self.score = 0.0  # after the last step, before any reset
        if core.screen:
            self._scan(core.screen)

    @property
    def flags(self) -> list[Flag]:
        return [flag for f in (*self._of_system, *self._findings.values()) for flag in f.flags]

    @property
    def signals(self) -> dict[str, float]:
        return {k: v for f in self._findings.values() for k, v in (f.signals or {}).items()}

    @property
    def verdicts(self) -> dict[int, Edit | None]:
        return {index: finding.edit for index, finding in self._findings.items()}

    @property
    def blocked(self) -> bool:
        """An earlier flagged message is only withheld, or it would block every later turn."""
        asked = self._fresh_user_turns()
        return bool(asked) and self._findings.get(asked[-1], Finding()).blocked

    @property
    def doubtful(self) -> bool:
        doubts = (self._findings[i].doubtful for i in self._history.fresh if i in self._findings)
        return any(doubts) and not self._utility

    @property
    def recent(self) -> list[str]:
        """The user's last words, to tell their language by."""
        spoken = (m.text for m in reversed(self._history.messages) if m.role == "user")
        return list(itertools.islice(spoken, 3))

    def condemn(self) -> None:
        """The guard model found the window unsafe."""
        index = self._fresh_user_turns()[-1]
        finding, self._condemned = self._findings[index], True
        self._findings[index] = structs.replace(
            finding, signals={**(finding.signals or {}), "window": 1.0}
        )

    @property
    def said(self) -> list[Message]:
        """The new user turns that weren't blocked."""
        kept = (i for i in self._fresh_user_turns() if not self._findings.get(i, Finding()).blocked)
        return [self._history.messages[index] for index in kept]

    def as_sent(self) -> list[Message]:
        """For observe mode. Only a summary takes anything's place."""
        history = self._history
        if history.conversation.way != "owned":
            return list(self._intake.messages)
        return [*self.system, *history.messages[history.start :]]

    def shown(self) -> list[Message]:
        """The conversation as the model may read it."""
        history, screen, shown = self._history, self._core.screen, []
        system, index = iter(self._of_system), -1
        for message in self._intake.messages:
            if message.role == "system":
                shown.append(view.shown(message, next(system).edit))
            elif (index := index + 1) >= history.start:
                edit = history.edits.get(index)
                result = view.shown(message, edit)
                if result and edit and edit.rewrite and screen:
                    result = result.with_text(screen.rewritten(result.text))
                shown.append(result)
        return [message for message in shown if message]

    def advance(self, state: State, account: Account) -> tuple[Level, Account]:
        """Move the monitor on by this request's user turns, and return the highest level."""
        settings, history = self._core.config.trajectory, self._history
        if not self._core.screen or self._utility:
            return "normal", account
        earlier = (self._findings[index].signals for index in history.revised)
        state.trajectory = state.trajectory.at_least(filter(None, earlier), settings)
        levels, repeats, here = [], Counter[str](), history.conversation.id
        for index in history.fresh:
            finding, text = self._findings[index], history.messages[index].text
            if finding.signals is None:
                continue
            repeats[text] += 1
            said = f"{history.parent} {repeats[text]} {text}".encode()
            key = self._intake.owner.digest(b"scored", said)
            if key not in state.scored or (self._condemned and "window" in finding.signals):
                before = account.lend(state.trajectory, here, settings.account)
                after, level = climb(before, finding, settings)
                account, self.score = account.after(after, here, settings.account), after.score
                state.trajectory = after.reset(settings) if level == "end_and_reset" else after
                state.scored[key], state.trail.denied = level, False
            levels.append(state.scored[key])
        state.scored = dict(list(state.scored.items())[-_SCORED:])
        self.score = max(self.score, state.trajectory.score)
        return max([state.trajectory.standing(settings), *levels], key=LEVELS.index), account

    def _scan(self, screen: Screen) -> None:
        history, state, settings = self._history, self._intake.state, self._core.config.trajectory
        self._of_system = [screen.read(message, self._tags) for message in self.system]
        here, fresh = history.conversation.id, set(history.fresh)
        before = self._intake.account.lend(state.trajectory, here, settings.account)
        before = before.after_denial() if state.trail.denied else before
        for index, edit in history.edits.items() if state.cleared else ():
            if edit.withhold and self._is_cleared(index):
                history.edits[index] = structs.replace(edit, withhold=False, rewrite=True)
        for index in sorted({*history.revised, *fresh}):
            finding = self._read(screen, index, before if index in fresh else Trajectory())
            self._findings[index] = finding
            if index in fresh:
                before = climb(before, finding, settings)[0]
            if finding.edit:
                quote = history.edits.get(index, Edit()).quote
                history.edits[index] = structs.replace(finding.edit, quote=quote)

    def _read(self, screen: Screen, index: int, before: Trajectory) -> Finding:
        if self._is_cleared(index):
            return Finding(Edit(rewrite=True))  # scanners may still change it, but can't block it
        message, earlier = self._history.messages[index], self._before(screen, index)
        return screen.read(message, self._tags, earlier=earlier, before=before)

    def _is_cleared(self, index: int) -> bool:
        cleared, message = self._intake.state.cleared, self._history.messages[index]
        if not cleared or message.role != "user":
            return False
        return (
            Digests(self._intake.owner, self._history.conversation.way).message(message) in cleared
        )

    def _before(self, screen: Screen, index: int) -> Sequence[str]:
        """The user's earlier turns. Blank, blocked and cleared ones don't count."""
        history, found = self._history, list[str]()
        for at in range(index - 1, history.start - 1, -1):
            if len(found) == REMEMBERED:
                break
            message = history.messages[at]
            blocked = history.edits.get(at, Edit()).withhold
            if message.role == "user" and not blocked and not self._is_cleared(at):
                found += filter(str.strip, [screen.said(message, self._tags)])
        return found[::-1]

    def _fresh_user_turns(self) -> list[int]:
        return [i for i in self._history.fresh if self._history.messages[i].role == "user"]
