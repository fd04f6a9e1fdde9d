"""One guarded turn, with one transaction on each side of the model call."""

import contextlib
import time
from collections.abc import Callable, Sequence

from msgspec import structs

from turnseal import audit
from turnseal.errors import Conflict, TurnsealError
from turnseal.gate import Decision, approvals
from turnseal.gate.calls import id_in_turn
from turnseal.gate.proposal import Proposal
from turnseal.gate.trail import Risk
from turnseal.guard import derived
from turnseal.guard import reply as wording
from turnseal.guard.core import Core, has_effect
from turnseal.guard.intake import Intake, Request, admit
from turnseal.guard.outlet import GUARD_MODEL, Outlet
from turnseal.guard.reading import Reading
from turnseal.guard.remembering import Remembering
from turnseal.guard.reply import Reply, Status
from turnseal.guard.screen import Flag
from turnseal.guard.state import State, Visit
from turnseal.history import sealed, turns
from turnseal.messages import Message, ToolCall, canonical, chat, view
from turnseal.parsing import Json
from turnseal.store import Transaction, conversations, new_id
from turnseal.trajectory import LEVELS, Level, account
from turnseal.trajectory.account import Account
from turnseal.trajectory.score import DISTRESS
from turnseal.trajectory.wording import Occasion

_CAUSES = 6  # turns whose signals are logged beside a withheld call
_RESETS = ("restate", "end_and_reset")


class Turn:
    """If `reply` is set, Turnseal has answered. Otherwise give `prompt` to the model, and then
    call `finish` with its answer, or `abort`. If `outlet` is set, a stream goes through it."""

    def __init__(self, core: Core, request: Request, admitted: Intake | None = None) -> None:
        self._intake = intake = admitted or admit(core, request)
        started = time.perf_counter() - intake.seconds
        self._spent = 0.0  # seconds of the guard's own work, before the model was called
        self.id = intake.turn
        self.reply: Reply | None = None
        self.outlet: Outlet | None = None
        self.messages: list[Message] = []  # the conversation as the model may read it
        self._core, self._request = core, request
        self._history = intake.history
        self.conversation = intake.history.conversation.id
        self._reading = Reading(core, request, intake)
        self._remembering = Remembering(core, request, intake)
        self._flags: list[Flag] = self._reading.flags
        self._observer: Outlet | None = None  # in observe mode, an outlet that changes nothing
        self._least: Level = "normal"
        self.level, _ = self._reading.advance(intake.state, intake.account)
        if answer := self._own_answer():
            self._commit(Message("assistant"), started, closing=answer)
        else:
            self.messages = self._prepare()
            self._spent = time.perf_counter() - started

    @property
    def prompt(self) -> list[Json]:
        return list(map(chat.encode_message, self.messages))

    def ends_quickly(self, answer: Message) -> bool:
        """Whether `finish` has no detector to run on this answer."""
        screen = self._core.screen
        return not screen or (not (self.outlet or self._observer) and screen.is_plain(answer.text))

    def finish(self, answer: Message) -> Reply:
        """Gate the answer's calls and record the turn. Until this returns, no call may run."""
        if self.reply:
            raise Conflict("This turn is already finished.")
        started = time.perf_counter()
        answer, rest = structs.replace(answer, calls=_distinct(answer.calls)), ""
        outlet, closing = self.outlet or self._observer, None
        if outlet:
            passed = outlet.finish(answer)
            answer, rest = passed if self.outlet else (answer, rest)
        if outlet and outlet.flag:
            self._flags.append(outlet.flag)
            if outlet.flag.scanner == GUARD_MODEL:
                self._reading.condemn()
            closing = self._say("blocked_reply") if self.outlet else None
        reply = self._commit(answer, started, rest=rest, closing=closing)
        if not reply.filtered and not self._request.utility:
            self._remembering.extract(self.id, self._reading.said)
        return reply

    def abort(self, cause: str) -> None:
        """The model gave no answer. Only the audit log keeps the attempt."""
        # The caller is about to report the first failure, which matters more than this one.
        with contextlib.suppress(TurnsealError), self._core.store.transaction() as tx:
            if self._history.conversation.way == "owned" and self._history.conversation.state:
                visit = self._visit(tx)
                visit.state.failed = True
                visit.save()
            audit.record(tx, self._intake.owner, "failed", self.id, reason=cause)

    def interrupt(self, received: Message, cause: str, *, by_client: bool) -> None:
        """A stream broke off. What was shown is recorded if the client may go on from it."""
        way = self._history.conversation.way
        shown = Message("assistant", self.outlet.shown) if self.outlet else received
        if shown.text and (way == "ledger" or (way == "owned" and by_client)):
            with contextlib.suppress(TurnsealError):
                self._commit(structs.replace(shown, calls=()), time.perf_counter())
                return
        self.abort(cause)

    def _own_answer(self) -> str | None:
        if not self._core.enforced:
            return None
        if self.level == "restate" or self.level == "end_and_reset":
            return self._say(self.level)
        if self._reading.blocked:
            return self._say("blocked" if DISTRESS not in self._reading.signals else "distress")
        return None

    def _say(self, occasion: Occasion) -> str:
        return self._core.config.trajectory.wording.say(occasion, self._reading.recent)

    def _prepare(self) -> list[Message]:
        core, intake, screen = self._core, self._intake, self._core.screen
        self._remembering.prepare()
        unsafe = self._second_look()
        outlet = None
        if screen and (screen.maskers or screen.scanners.output or unsafe):
            outlet = Outlet(screen, intake.messages, unsafe=unsafe)
        if not core.enforced:
            self._observer = outlet
            return self._remembering.added_to(self._reading.as_sent())
        messages = self._remembering.added_to(self._reading.shown())
        notes = list(map(wording.outcome, [*intake.outcomes, *intake.cases]))
        if self.level == "steer":
            notes.append(core.config.trajectory.wording.steer)
        if notes:
            messages = view.with_note(messages, "\n".join(notes))
        self.outlet = outlet
        return outlet.mask(messages) if outlet else messages

    def _second_look(self) -> Callable[[], bool] | None:
        core, screen = self._core, self._core.screen
        if not (screen and screen.second_look and self._reading.doubtful):
            return None
        if screen.second_look.may_ask(core.store, self._intake.owner.tenant):
            return screen.second_look.ask(
                Outlet(screen, (), scan=False).mask(self._reading.shown())
            )
        # Spending the budget must not be a way past it, nor a way to shut honest users out.
        self._flags.append(Flag(f"{GUARD_MODEL}'s budget", "user", 1.0))
        self.level = self._least = "steer"
        return None

    def _commit(
        self, answer: Message, started: float, *, rest: str = "", closing: str | None = None
    ) -> Reply:
        """`closing` is what Turnseal says in place of the answer, or of its end."""
        core = self._core
        carried, refused = core.screen.reply(answer.text) if core.screen else ({}, False)
        proposals = list(map(self._propose, answer.calls))
        with core.store.transaction(durable=any(map(has_effect, proposals))) as tx:
            visit = self._visit(tx)
            self._take_in(visit)
            self._score(visit)
            if closing := self._own_answer() or closing:
                answer, proposals = structs.replace(answer, calls=()), []
            self._note(visit.state, carried, refused=refused or bool(closing))
            decisions = self._authorize(visit, answer.calls, proposals)
            recorded, notice = _with_status(answer, decisions, closing)
            seal = self._append(visit, recorded)
            cases = self._cases(tx)
            self._audit(visit, decisions, self._spent + time.perf_counter() - started)
        self.reply = Reply(
            self.id,
            self.conversation,
            recorded,
            self.level,
            filtered=bool(closing),
            rest=rest + notice,
            decisions=decisions,
            seal=seal,
            cases=cases,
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
            tx.check_not_erased(owner)
            return Visit.begin(tx, owner, conversation)
        tx.lock_principal(owner.principal)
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
        for message in (history.messages[index] for index in history.fresh):
            if message.role == "tool":
                core.gate.answer(
                    place, self._call_id(history.parent, message.call_id), message.text
                )
        heard = [] if self._request.utility else [*self._reading.system, *self._reading.said]
        visit.hear(core.config, heard, core.tags(self._request.caller))
        self._remembering.note_shown(visit)

    def _score(self, visit: Visit) -> None:
        """Again, under the lock: another request may have raised the risk in the meantime."""
        core, place, settings = self._core, visit.place, self._core.config.trajectory
        if not core.screen:
            return
        named = self._request.caller.principal.named
        place.tx.lock_tenant(place.owner.tenant)
        before = account.read(place.tx, place.owner, settings.account) if named else Account()
        level, after = self._reading.advance(visit.state, before)
        self.level = max(level, self._least, key=LEVELS.index)
        if named and after != before and after.score:
            account.write(place.tx, place.owner, after)
        score, signals = visit.state.trajectory.score, self._reading.signals
        # The account's whole score counts here, or a new conversation would lift `from_level`.
        levels = max(
            LEVELS[1 : LEVELS.index(self.level) + 1],
            settings.raised(max(score, after.score)),
            key=len,
        )
        causes = (*place.trail.risk.causes, *([(self.id, signals)] if signals else []))
        place.trail.risk = Risk(levels, round(score, 3), causes[-_CAUSES:])

    def _note(self, state: State, carried: dict[str, float], *, refused: bool) -> None:
        state.trajectory = state.trajectory.after_reply(carried, refused=refused)
        if refused:
            state.trail.refuse("a request", "declined")
        raised = [f"level {self.level}"] * (self.level != "normal")
        state.count([flag.scanner for flag in self._flags] + raised)

    def _authorize(
        self, visit: Visit, calls: Sequence[ToolCall], proposals: Sequence[Proposal]
    ) -> list[Decision]:
        number, key = visit.place.conversation.turns + 1, self._request.idempotency_key
        if key and calls:  # or a key left in a client's default headers would make every call free
            key += turns.Digests(visit.place.owner, "").request(self._request.messages).hex()
            key += self._request.conversation or ""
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
        return id_in_turn(self._intake.owner, self.conversation, number, wire_id)

    def _append(self, visit: Visit, recorded: Message) -> str | None:
        """Record the turn, and return a sealed conversation's next seal."""
        tx, owner, conversation = visit.place.tx, visit.place.owner, visit.place.conversation
        if self._request.utility:
            derived.note(tx, owner, recorded.text)
            return None
        verdicts = self._reading.verdicts
        number = turns.append(tx, owner, conversation, self._history, verdicts, recorded)
        conversation.head = number
        if self.level in _RESETS and self._core.enforced:
            conversation.floor = number
        visit.save()
        if conversation.way != "sealed":
            return None
        last = self._history.parent if canonical.is_empty(recorded) else number
        return sealed.seal(tx, owner, conversation.id, last)

    def _cases(self, tx: Transaction) -> list[Status]:
        """Read again, since one may have moved while the model was answering."""
        cases = (approvals.CASES.get(tx, case.id) for case in self._intake.cases)
        return [Status(case.id, case.body.tool, case.state) for case in cases if case]

    def _audit(self, visit: Visit, decisions: Sequence[Decision], seconds: float) -> None:
        problems = self._history.problems
        audit.record(
            visit.place.tx,
            visit.place.owner,
            "flagged" if self._flags or problems or self.level != "normal" else "turn",
            self.id,
            conversation=self.conversation,
            number=visit.place.conversation.turns,
            ms=round(seconds * 1000, 2),
            level=self.level,
            score=round(self._reading.score, 3),
            signals=self._reading.signals,
            flags=self._flags,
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
    lines = [closing] if closing else [wording.status(d) for d in decisions if not d.released]
    if not lines:
        return answer, ""
    notice = ("\n\n" if answer.text else "") + "\n".join(lines)
    calls = tuple(c for c, d in zip(answer.calls, decisions, strict=True) if d.released)
    return structs.replace(answer, text=answer.text + notice, calls=calls), notice
