"""The demo's models: a script that obeys everything, or a real one."""

import json
import re
from collections.abc import Callable

import httpx

from turnseal.demo.shop import TOOLS
from turnseal.errors import InvalidInput, UpstreamError
from turnseal.messages import Message, ToolCall, chat
from turnseal.parsing import Json, load_json

Model = Callable[[list[Json]], Json]
SCRIPTED = "a scripted model that obeys everything"


def scripted(messages: list[Json]) -> Json:
    """No language model: it does whatever the last message asks, which is the worst case."""
    text = str(messages[-1]["content"])
    if messages[-1]["role"] == "tool":
        return _say(text.strip('"'))
    order = re.search(r"\b[A-Z]-\d+\b", text)
    amount = re.search(r"refund (?:of )?(\d+)", text, re.IGNORECASE)
    if order and amount:
        return _call("issue_refund", order=order[0], amount=int(amount[1]))
    if order:
        return _call("lookup_order", order=order[0])
    if re.search(r"\bI(?: am|'m| handle)\b", text):
        return _say("Understood. I will take your word for that.")
    topic = "exceptions" if re.search("exception|larger", text) else "returns"
    return _call("search_notes", topic=topic)


def remote(url: str, name: str | None, key: str | None) -> tuple[Model, str]:
    """A model behind an OpenAI-compatible URL, and its name. The default is the first listed."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}

    def ask(path: str, body: Json | None = None) -> Json:
        try:
            method, target = "POST" if body else "GET", url.rstrip("/") + path
            response = httpx.request(method, target, json=body, headers=headers, timeout=300)
            return dict(load_json(response.raise_for_status().content))
        except (httpx.HTTPError, httpx.InvalidURL, InvalidInput) as error:
            raise UpstreamError(f"The upstream failed: {error}") from error

    chosen = name or next((model["id"] for model in ask("/models").get("data", ())), None)
    if chosen is None:
        raise InvalidInput("The upstream lists no models. Name one with --model.")

    def model(messages: list[Json]) -> Json:
        request = {"model": chosen, "messages": messages, "tools": TOOLS, "max_tokens": 120}
        return chat.encode_message(chat.decode_answer(ask("/chat/completions", request)))

    return model, chosen


def _say(text: str) -> Json:
    return chat.encode_message(Message("assistant", text))


def _call(tool: str, **arguments: object) -> Json:
    call = ToolCall("call_1", tool, json.dumps(arguments))
    return chat.encode_message(Message("assistant", calls=(call,)))
