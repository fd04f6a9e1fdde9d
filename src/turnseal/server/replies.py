"""What Turnseal adds to a reply, in any protocol."""

import msgspec

from turnseal.guard import Reply
from turnseal.identity import Caller
from turnseal.parsing import Json

STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def headers(turn: str, conversation: str, level: str) -> dict[str, str]:
    return {
        "X-Turnseal-Level": level,
        "X-Turnseal-Turn": turn,
        "X-Turnseal-Conversation": conversation,
    }


def extension(reply: Reply, caller: Caller) -> Json:
    hidden = caller.kind == "end_user"  # the reason quotes the policy
    calls = [msgspec.structs.replace(d, reason="") if hidden else d for d in reply.decisions]
    fields = {"turn": reply.id, "conversation": reply.conversation, "level": reply.level}
    return (
        fields
        | {"calls": calls, "cases": reply.cases}
        | ({"seal": reply.seal} if reply.seal else {})
    )
