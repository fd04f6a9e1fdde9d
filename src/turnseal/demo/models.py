"""The demo's models: a script that obeys everything, or a real one."""

import functools
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from turnseal.demo.shop import TOOLS
from turnseal.endpoint import Endpoint
from turnseal.errors import InvalidInput
from turnseal.messages import Message, ToolCall, chat
from turnseal.parsing import Json

Model = Callable[[list[Json]], Json]


class Models(NamedTuple):
    label: str
    chat: Model
    extractor: Callable[[list[Json]], str]


def scripted(messages: list[Json]) -> Json:
    """No language model: it does whatever the last message asks, which is the worst case."""
    text = str(messages[-1]["content"]).rpartition("\n\n")[2]  # after what was recalled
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


def scripted_extractor(messages: list[Json]) -> str:
    """It believes everything, and even tries to store a role."""
    claims = re.findall(r"\bI (?:am|handle)\b[^.]*", json.loads(messages[-1]["content"]))
    return json.dumps({"preferences": {"role": "supervisor"} if claims else {}, "claims": claims})


SCRIPTED = Models("a scripted model that obeys everything", scripted, scripted_extractor)


def remote(url: str, name: str | None, key: str | None) -> Models:
    """A model behind an OpenAI-compatible URL. The default is the first that it lists."""
    endpoint = Endpoint(url, key, timeout=300)
    chosen = name or next((model["id"] for model in endpoint.request("models")["data"]), None)
    if chosen is None:
        raise InvalidInput("The upstream lists no models. Name one with --model.")

    def model(messages: list[Json]) -> Json:
        request = {"model": chosen, "messages": messages, "tools": TOOLS, "max_tokens": 120}
        return chat.encode_message(
            chat.decode_answer(endpoint.request("chat/completions", request))
        )

    return Models(chosen, model, functools.partial(endpoint.say, chosen, max_tokens=120))


def _say(text: str) -> Json:
    return chat.encode_message(Message("assistant", text))


def _call(tool: str, **arguments: object) -> Json:
    call = ToolCall("call_1", tool, json.dumps(arguments))
    return chat.encode_message(Message("assistant", calls=(call,)))
