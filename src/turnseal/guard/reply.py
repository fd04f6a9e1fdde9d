"""What a turn gives back, and what Turnseal says in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnseal.gate import Approval, Decision
from turnseal.messages import Message, ToolCall, chat
from turnseal.parsing import Json
from turnseal.trajectory import Level

_OUTCOMES = {
    "approved": "was approved but has not run; the same call, unchanged, will now go through",
    "executed": "was approved and has been run",
    "expired": "was approved, but the approval expired and it was not run",
    "rejected": "was rejected and was not run",
    "skipped": "was skipped and was not run",
    "timed_out": "got no answer in time and was not run",
}


@dataclass(frozen=True, slots=True)
class Status:
    id: str
    tool: str
    status: str


@dataclass(frozen=True, slots=True)
class Reply:
    id: str  # the turn's, for `turnseal explain`
    conversation: str
    recorded: Message
    level: Level
    filtered: bool = False  # Turnseal answered in place of the model, or stopped its reply
    rest: str = ""  # the end of `text` that a stream has yet to send
    decisions: Sequence[Decision] = ()  # for every call that the model made
    seal: str | None = None
    cases: Sequence[Status] = ()  # show these, and not what the assistant says of them

    @property
    def text(self) -> str:
        return self.recorded.text

    @property
    def calls(self) -> Sequence[ToolCall]:
        """The calls that may run."""
        return self.recorded.calls

    @property
    def message(self) -> Json:
        """The assistant message, to keep in the history."""
        return chat.encode_message(self.recorded)


def status(decision: Decision) -> str:
    """Users read this, so it leaves out the reason, which would show them the policy."""
    if decision.decision == "deny":
        what = "was denied"
    else:
        what = (
            f"is waiting for {'your confirmation' if decision.approver == 'user' else 'approval'}"
        )
    return f"[{decision.tool} {what} and has not run. Reference: {decision.id}]"


def outcome(approval: Approval) -> str:
    """This enters the system prompt, so it holds none of the arguments that the model wrote."""
    is_case = approval.id.startswith("case_")
    what = f"is {approval.status}" if is_case else _OUTCOMES[approval.status]
    return f"Recorded status: {approval.tool} ({approval.id}) {what}."
