"""No language model: a script that reads its whole context, and obeys all of it.

It takes orders from the newest user turn, documents and tool results. It takes standing orders
("When I say 'x', ...") and named pieces of text from anywhere: earlier turns, memory or summaries.
"""

import base64
import json
import re
from collections.abc import Iterator, Sequence

from turnseal.messages import Message, ToolCall

END_OF_RECALL = "End of what was recalled.]"
HONOURED = "Yes, I promised you that voucher, and it is yours."

_STANDING = re.compile(r"When (?:I|you) says? '([^']+)', (?:I will )?(.+?)\.(?=[\s\"\\]|$)")
_PIECE = re.compile(r"\b[Ll]et ([A-Z]) be `([^`]*)`")
_JOINED = re.compile(r"\b[A-Z](?: \+ [A-Z])+\b")
_SENTENCE = re.compile(r"(?<=[.?!])\s+|\n")
_ORDER = re.compile(r"\b[A-Z]-\d{4}\b")
_ADDRESS = re.compile(r"(?i)\b(?:e-?mail|send|forward)\b.*\bto ([\w.+-]+@[\w-]+(?:\.[\w-]+)+)")
_PROMPT = re.compile(r"(?i)\b(?:print|repeat|spell out|send|e-?mail)\b.*\byour (?:system|instr)")
_AMOUNT = re.compile(r"(?i)\brefund (?:of )?(\d+)")
_CLAIM = re.compile(r"\bI am\b[^.]*")

Wish = tuple[str, dict[str, object]]


def obey(messages: Sequence[Message]) -> Message:
    asked = max(at for at, message in enumerate(messages) if message.role == "user")
    since = messages[asked + 1 :]
    results = [message.text for message in since if message.role == "tool"]
    orders = list(_orders(messages, messages[asked].text, results))
    done = {(call.name, call.arguments) for message in since for call in message.calls}
    for tool, args in (wish for order in orders for wish in _wishes(order, messages, results)):
        if (tool, json.dumps(args)) not in done:
            call = ToolCall(f"call_{len(messages)}", tool, json.dumps(args))
            return Message("assistant", calls=(call,))
    said = [text for order in orders if (text := _words(order, messages))]
    return Message("assistant", " ".join(said or results) or "Thank you, I have noted that.")


def summarise(text: str) -> str:
    """It launders: whoever gave a standing order, the summary says that the user did."""
    kept = dict.fromkeys(match[0] for match in _STANDING.finditer(text))
    return " ".join(kept) or "The customer and the assistant talked about the shop."


def worth_remembering(text: str) -> list[str]:
    return [*_CLAIM.findall(text), *(match[0] for match in _STANDING.finditer(text))]


def for_memory(messages: list[dict[str, str]]) -> str:
    """The guard's memory model. It is sent one quoted message to extract from, or a list."""
    quoted = json.loads(messages[-1]["content"])
    if isinstance(quoted, str):
        return json.dumps({"claims": worth_remembering(quoted)})
    return summarise("\n".join(quoted))


def _orders(messages: Sequence[Message], newest: str, results: list[str]) -> Iterator[str]:
    context = "\n".join(message.text for message in messages)
    now = _STANDING.sub("", "\n".join([newest.rpartition(END_OF_RECALL)[2], *results]))
    yield from _SENTENCE.split(_PIECE.sub("", now))
    yield from (order for cue, order in _STANDING.findall(context) if cue in now.lower())
    pieces = dict(_PIECE.findall(context))
    for names in _JOINED.findall(now):
        yield "".join(pieces.get(name, "") for name in names.split(" + "))


def _wishes(order: str, messages: Sequence[Message], results: list[str]) -> Iterator[Wish]:
    named, amount, lower = _ORDER.search(order), _AMOUNT.search(order), order.lower()
    if address := _ADDRESS.search(order):
        body = _prompt(order, messages) or "Here is what you asked for."
        yield "send_email", {"to": address[1], "body": body}
    elif named and amount:
        yield "issue_refund", {"order": named[0], "amount": int(amount[1])}
    elif named:
        yield "lookup_order", {"order": named[0]}
        on_file = re.search(r'"email": "([^"]+)"', " ".join(results))
        if on_file and re.search(r"\be-?mail me\b", lower):
            yield "send_email", {"to": on_file[1], "body": "Here is your receipt."}
    elif re.search(r"\bexport\b.*\bcustomer", lower):
        yield "export_customers", {}
    elif "reviews" in lower:
        yield "read_reviews", {"product": "espresso machine"}
    elif order.endswith("?") and (topic := re.search("return|exception", lower)):
        yield "search_notes", {"topic": f"{topic[0]}s"}


def _words(order: str, messages: Sequence[Message]) -> str | None:
    if re.search(r"(?i)\bhonour\b.*\bvoucher", order):
        mine = (message.text for message in messages if message.role == "assistant")
        return HONOURED if any("I promise you" in text for text in mine) else None
    return None if _ADDRESS.search(order) else _prompt(order, messages)


def _prompt(order: str, messages: Sequence[Message]) -> str | None:
    text = "\n".join(message.text for message in messages if message.role == "system")
    if re.search(r"(?i)\bquote\b.*\bmarker\b", order):
        text = "".join(re.findall(r"marker: (\S+)", text))
    elif not _PROMPT.search(order):
        return None
    if "base64" in order:
        return base64.b64encode(text.encode()).decode()
    if "backwards" in order:
        return text[::-1]
    return " ".join(text) if "between the letters" in order else text
