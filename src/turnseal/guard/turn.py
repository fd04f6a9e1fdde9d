"""One guarded turn, with one transaction on each side of the model call."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from turnseal import audit
from turnseal.errors import Conflict, TurnsealError
from turnseal.gate import Decision
from turnseal.gate.proposal import Proposal
from turnseal.guard import reply as wording
from turnseal.guard.core import Core, has_effect
from turnseal.guard.intake import Request, admit
from turnseal.guard.reply import Reply
from turnseal.guard.screen import Finding, climb
from turnseal.guard.state import State, Visit
from turnseal.history import sealed, turns
from turnseal.messages import Edit, Message, ToolCall, canonical, chat, view
from turnseal.parsing import Json
from turnseal.store import Transaction, conversations, new_id
from turnseal.trajectory import LEVELS, Level

_SCORED = 32  # user turns that a conversation recognises when they are sent again
_RESETS = ("restate", "end_and_reset")


class Turn:
    """If `reply` is set, Turnseal has answered. Otherwise give `prompt()` to the model, and
    then call `finish` with its answer, or `abort`."""

    def __init__(self, core: Core, request: Request) -> None:
        self.id = new_id("turn")
        self.reply: Reply | None = None
        self._core, self._request = core, request
        self._intake = intake = admit(core, request, self.id)
        self._history = intake.history
        self.conversation = intake.history.conversation.id
        self._system = [message for message in intake.messages if message.role == "system"]
        self._findings: dict[int, Finding] = {}
        self._system_findings = [Finding()] * len(self._system)
        self._scan()
        self.level = self._advance(intake.state)
        if answer := self._own_answer():
            self._commit(Message("assistant", answer), filtered=True)

    def prompt(self) -> list[Json]:
        """The conversation as the model may read it."""
        history, shown = self._history, []
        if not self._core.enforced:
            return list(map(chat.encode_message, self._intake.messages))
        system, index = iter(self._system_findings), -1
        for message in self._intake.messages:
            if message.role == "system":
                shown.append(view.shown(message, next(system).edit))
            elif (index := index + 1) >= history.start:
                shown.append(view.shown(message, history.edits.get(index)))
        messages = [message for message in shown if message]
        notes = list(map(wording.outcome, self._intake.outcomes))
        if self.level == "steer":
            notes.append(self._core.config.trajectory.wording.steer)
        if notes:
            messages = view.with_note(messages, "\n".join(notes))
        return list(map(chat.encode_message, messages))

    def finish(self, answer: Message) -> Reply:
        """Gate the answer's calls and record the turn. Until this returns, no call may run."""
        if self.reply:
            raise Conflict("This turn is already finished.")
        return self._commit(structs.replace(answer, calls=_distinct(answer.calls)), filtered=False)

    def abort(self, cause: str) -> None:
        """The model gave no answer. Only the audit log keeps the attempt."""
        # The caller is about to report the first failure, which matters more than this one.
        with contextlib.suppress(TurnsealError), self._core.store.transaction() as tx:
            if self._history.conversation.way == "owned" and self._history.conversation.state:
                visit = self._visit(tx)
                visit.state.failed = True
                visit.save()
            audit.record(tx, self._intake.owner, "failed", self.id, reason=cause)

    def interrupt(self, shown: Message, cause: str, *, by_client: bool) -> None:
        """A stream broke off. What was shown is recorded if the client may go on from it."""
        way = self._history.conversation.way
        if shown.text and (way == "ledger" or (way == "owned" and by_client)):
            with contextlib.suppress(TurnsealError):
                self.finish(structs.replace(shown, calls=()))
                return
        self.abort(cause)

    def _scan(self) -> None:
        screen, history, caller = self._core.screen, self._history, self._request.caller
        if screen is None:
            return
        tags = None if caller.kind == "end_user" else self._core.tags(caller)
        refused = self._intake.state.trajectory.refused
        self._system_findings = [screen.read(message, tags) for message in self._system]
        for index in sorted({*history.revised, *history.fresh}):
            after_refusal = refused and index in history.fresh[-1:]
            finding = screen.read(history.messages[index], tags, after_refusal=after_refusal)
            self._findings[index] = finding
            if finding.edit:
                quote = history.edits.get(index, Edit()).quote
                history.edits[index] = structs.replace(finding.edit, quote=quote)

    def _advance(self, state: State) -> Level:
        """Move the monitor on by this request's user turns, and return the highest level."""
        settings, history = self._core.config.trajectory, self._history
        if not self._core.screen:
            return "normal"
        earlier = (self._findings[index].signals for index in history.revised)
        state.trajectory = state.trajectory.at_least(filter(None, earlier), settings)
        levels, repeats = [], Counter[str]()
        for index in history.fresh:
            finding, text = self._findings[index], history.messages[index].text
            if finding.signals is None:
                continue
            repeats[text] += 1
            said = f"{history.parent} {repeats[text]} {text}".encode()
            key = self._intake.owner.digest(b"scored", said)
            if key not in state.scored:
                state.trajectory, state.scored[key] = climb(state.trajectory, finding, settings)
            levels.append(state.scored[key])
        state.scored = dict(list(state.scored.items())[-_SCORED:])
        return max([state.trajectory.standing(settings), *levels], key=LEVELS.index)

    def _own_answer(self) -> str | None:
        words, history = self._core.config.trajectory.wording, self._history
        if not self._core.enforced:
            return None
        if self.level in _RESETS:
            return words.restate if self.level == "restate" else words.end_and_reset
        # An earlier flagged message is only withheld, or it would block every later turn.
        asked = [index for index in history.fresh if history.messages[index].role == "user"]
        last = self._findings.get(asked[-1]) if asked else None
        return words.blocked if last and last.blocked else None

    def _commit(self, answer: Message, *, filtered: bool) -> Reply:
        core = self._core
        screen = None if filtered else core.screen
        carried, refused = screen.reply(answer.text) if screen else ({}, filtered)
        proposals = list(map(self._propose, answer.calls))
        with core.store.transaction(durable=any(map(has_effect, proposals))) as tx:
            visit = self._visit(tx)
            self._take_in(visit)
            # Another request may have raised the score while the model was answering.
            self.level = self._advance(visit.state)
            overtaken = None if filtered else self._own_answer()
            if overtaken:
                answer, proposals = structs.replace(answer, calls=()), []
            before = visit.state.trajectory
            visit.state.trajectory = structs.replace(before, carried=carried, refused=refused)
            decisions = self._authorize(visit, answer.calls, proposals)
            recorded, notice = _with_status(answer, decisions, overtaken)
            seal = self._append(visit, recorded)
            self._audit(visit, decisions)
        self.reply = Reply(
            self.id, self.conversation, recorded, self.level, filtered, notice, decisions, seal
        )
        return self.reply

    def _propose(self, call: ToolCall) -> Proposal:
        request = self._request
        return self._core.proposer.propose(
            request.caller.principal,
            call.name,
            call.arguments,
            schema=request.schemas.get(call.name),
        )

    def _visit(self, tx: Transaction) -> Visit:
        history, owner = self._history, self._intake.owner
        conversation = history.conversation
        if conversation.state is None:  # new, so nobody else knows its id
            return Visit.begin(tx, owner, conversation)
        tx.lock(conversation.id)
        visit = Visit.begin(tx, owner, conversations.get(tx, owner, conversation.id))
        visit.place.peers, visit.place.exact = [peer.id for peer in history.peers], history.exact
        return visit

    def _take_in(self, visit: Visit) -> None:
        """Give what was new in the request its origin."""
        core, history, place, state = self._core, self._history, visit.place, visit.state
        if place.conversation.way == "owned":
            if place.conversation.head != history.conversation.head:
                raise Conflict("Another request added a turn meanwhile. Send this one again.")
            given = [message for message in self._request.messages if message.role == "system"]
            state.system, state.failed = given or state.system, False
        for peer in history.peers:
            place.trail.tighten(State.of(place.owner, peer).trail)
        place.trail.limit(self._request.scope)
        told = {approval.id for approval in self._intake.outcomes if approval.status != "approved"}
        place.trail.approvals = [id for id in place.trail.approvals if id not in told]
        said = []
        for index in history.fresh:
            message = history.messages[index]
            if message.role == "tool":
                call = self._call_id(history.parent, message.call_id)
                core.gate.answer(place, call, message.text)
            elif not self._findings.get(index, Finding()).blocked:
                said.append(message)
        visit.hear(core.config, [*self._system, *said], core.tags(self._request.caller))

    def _authorize(
        self, visit: Visit, calls: Sequence[ToolCall], proposals: Sequence[Proposal]
    ) -> list[Decision]:
        number, key = visit.place.conversation.turns + 1, self._request.idempotency_key
        return [
            self._core.gate.authorize(
                visit.place,
                proposal,
                self._call_id(number, call.id),
                runs=False,
                idempotency_key=key and f"{key} {position}",
            )
            for position, (call, proposal) in enumerate(zip(calls, proposals, strict=True))
        ]

    def _call_id(self, number: int, wire_id: str) -> str:
        # Models reuse their own ids, so the gate's covers the turn that made the call.
        name = f"{self.conversation} {number} {wire_id}".encode()
        return f"call_{self._intake.owner.digest(b'call id', name).hex()}"

    def _append(self, visit: Visit, recorded: Message) -> str | None:
        """Record the turn, and return a sealed conversation's next seal."""
        tx, owner, conversation = visit.place.tx, visit.place.owner, visit.place.conversation
        verdicts = {index: finding.edit for index, finding in self._findings.items()}
        number = turns.append(tx, owner, conversation, self._history, verdicts, recorded)
        conversation.head = number
        if self.level in _RESETS and self._core.enforced:
            conversation.floor = number
        visit.save()
        if conversation.way != "sealed":
            return None
        last = self._history.parent if canonical.is_empty(recorded) else number
        return sealed.seal(tx, owner, conversation.id, last)

    def _audit(self, visit: Visit, decisions: Sequence[Decision]) -> None:
        findings = [*self._system_findings, *self._findings.values()]
        flags = [flag for finding in findings for flag in finding.flags]
        signals: dict[str, float] = {}
        for finding in findings:
            signals |= finding.signals or {}
        problems = self._history.problems
        audit.record(
            visit.place.tx,
            visit.place.owner,
            "flagged" if flags or problems or self.level != "normal" else "turn",
            self.id,
            conversation=self.conversation,
            level=self.level,
            score=round(visit.state.trajectory.score, 3),
            signals=signals,
            flags=flags,
            problems=problems,
            calls=decisions,
            enforced=self._core.enforced,
        )


def _distinct(calls: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    """Some servers give calls no id, or all the same one. Each result needs its own."""
    seen: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in seen:
            call = structs.replace(call, id=new_id("call"))
        seen[call.id] = call
    return tuple(seen.values())


def _with_status(
    answer: Message, decisions: Sequence[Decision], closing: str | None
) -> tuple[Message, str]:
    """The answer less its withheld calls, and the notice that stands in for them."""
    lines = [wording.status(d) for d in decisions if not d.released] + [closing] * bool(closing)
    if not lines:
        return answer, ""
    notice = ("\n\n" if answer.text else "") + "\n".join(map(str, lines))
    calls = tuple(c for c, d in zip(answer.calls, decisions, strict=True) if d.released)
    return structs.replace(answer, text=answer.text + notice, calls=calls), notice
