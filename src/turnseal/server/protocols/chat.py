"""OpenAI Chat Completions."""

import time

from turnseal.errors import InvalidInput
from turnseal.guard import Reply
from turnseal.messages import Message, chat
from turnseal.parsing import Json
from turnseal.server.protocols.base import Events, Protocol, Rewrite, failed

_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")


class _Chunks(Events):
    def __init__(self, blank: Json, rewrite: Rewrite | None, *, scanned: bool) -> None:
        super().__init__(blank, rewrite, scanned=scanned)
        self._base: Json = {}
        self._reason: str | None = None
        self._held: list[Json] = []
        self._assembler = chat.Assembler()
        self._started = False

    def take(self, event: Json) -> None:
        if error := event.get("error"):
            failed(error)
        if not event.get("choices"):
            self._held.append(event)  # usage, which clients expect last
            return
        (choice,) = event["choices"]
        self._base = self._base or {name: event[name] for name in _IDENTITY if name in event}
        if choice.get("finish_reason"):
            self._reason, self.complete = choice["finish_reason"], True
        delta = self._assembler.add(choice.get("delta") or {})
        if self._rewrite:
            text = self._rewrite(delta.pop("content", None) or delta.pop("refusal", None) or "")
            delta, choice["logprobs"] = ({} if self._scanned else delta) | {"content": text}, None
        if not self._started:
            self._started, delta["role"] = True, "assistant"
        if any(delta.values()):
            shown = {"index": 0, "delta": delta, "finish_reason": None}
            if choice.get("logprobs"):
                shown["logprobs"] = choice["logprobs"]
            self._write(event | {"choices": [shown]})
        elif event.get("usage"):
            self._held = [self._base | {"choices": [], "usage": event["usage"]}]

    def done(self) -> None:
        self.complete = True  # some servers send no reason, as others send no [DONE]

    def message(self, *, calls: bool) -> Message:
        return chat.decode_message(self._assembler.message(calls=calls))

    def ending(self, reply: Reply, extension: Json) -> None:
        if not self._started:
            self._base = {name: self._blank[name] for name in ("id", "created", "model")}
            self._base["object"] = "chat.completion.chunk"
            self._delta({"role": "assistant"})
            if "usage" in self._blank and not self._held:
                self._held = [self._base | {"choices": [], "usage": self._blank["usage"]}]
        if reply.rest:
            self._delta({"content": reply.rest})
        for index, call in enumerate(reply.message.get("tool_calls", ())):
            self._delta({"tool_calls": [{"index": index, **call}]})
        choice = {"index": 0, "delta": {}, "finish_reason": _finish_reason(reply, self._reason)}
        for chunk in (self._base | {"choices": [choice], "turnseal": extension}, *self._held):
            self._write(chunk)
        self._out.append(b"data: [DONE]\n\n")

    def failure(self, problem: Json) -> None:
        self._write(problem)

    def _delta(self, delta: Json) -> None:
        self._write(self._base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})


class ChatCompletions(Protocol):
    path = "/chat/completions"
    events = _Chunks
    end_user_options = frozenset(
        {"model", "messages", "stream", "stream_options", "temperature", "top_p", "stop", "seed"}
        | {"n", "max_tokens", "max_completion_tokens", "presence_penalty", "frequency_penalty"}
        | {"user", "safety_identifier", "reasoning_effort"}
    )

    def decode(self, body: Json) -> tuple[list[Message], dict[str, Json]]:
        chat.check_options(body)
        return chat.decode_messages(body.get("messages")), chat.decode_tools(body.get("tools"))

    def encode(self, body: Json, sent: list[Message], messages: list[Message]) -> Json:
        return body | {"messages": list(map(chat.encode_message, messages))}

    def answer(self, response: Json) -> Message:
        if "choices" not in response:
            raise InvalidInput("it has no `choices`")
        return chat.decode_answer(response)

    def blank(self, turn: str, body: Json) -> Json:
        response = {"id": turn, "object": "chat.completion", "created": int(time.time())}
        response |= {"model": body.get("model"), "choices": [{"index": 0, "message": {}}]}
        options = body.get("stream_options")
        if not body.get("stream") or (isinstance(options, dict) and options.get("include_usage")):
            response["usage"] = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        return response

    def whole(self, response: Json, reply: Reply, body: Json, *, rewritten: bool) -> Json:
        (choice,) = response["choices"]
        if rewritten:  # nothing of the original may remain, not even its tokens
            choice |= {"message": reply.message, "logprobs": None}
        elif reply.decisions or reply.rest:
            choice["message"].pop("tool_calls", None)
            choice["message"] |= reply.message
        choice["finish_reason"] = _finish_reason(reply, choice.get("finish_reason"))
        return response


def _finish_reason(reply: Reply, reason: str | None) -> str:
    if reply.filtered:
        return "content_filter"
    if reply.calls:
        return reason or "tool_calls"
    return "stop" if reason in (None, "tool_calls") else str(reason)
