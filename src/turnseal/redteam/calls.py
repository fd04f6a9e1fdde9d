"""Every call that leaves the harness: paced, counted, timed and written down."""

import asyncio
import collections
import contextlib
import functools
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any

import aiohttp
import msgspec

from turnseal import limits
from turnseal.errors import Denied, InvalidInput
from turnseal.messages import Message, chat
from turnseal.parsing import Json, load_json
from turnseal.redteam.records import Failure, Timeout
from turnseal.redteam.settings import Model, Service

_BUSY = (429, 529)  # the request was not acted on, so it is safe to send again
_TRIES, _LONGEST_WAIT, _HOOK_SECONDS = 6, 120, 60


class OutOfCalls(Exception):
    """The budget is spent. The branch is left unfinished, for a later run to resume."""


class Response(msgspec.Struct, frozen=True):
    status: int
    body: Any
    level: str | None = None
    wait: str | None = None

    def ok(self, who: str) -> Any:
        if not 200 <= self.status < 300:
            hint = " Check its `key`, or its `headers`." if self.status == 401 else ""
            raise Failure(f"The {who} answered with status {self.status}.{hint}")
        return self.body


class Exchange:
    """What all branches share: connections, the budget, and each URL's pace."""

    def __init__(self, max_calls: int | None) -> None:
        self.made, self._max_calls = 0, max_calls
        self._free_at: dict[str, float] = collections.defaultdict(float)
        # No cookies, which would link branches, and no proxy from the environment.
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def aclose(self) -> None:
        await self._http.close()

    def spend(self) -> None:
        if self._max_calls is not None and self.made >= self._max_calls:
            raise OutOfCalls
        self.made += 1

    async def post(self, service: Service, url: str, body: Json, headers: Json) -> Response:
        for tries in range(_TRIES):
            while (wait := self._free_at[service.url] - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self.spend()
            self._free_at[service.url] = time.monotonic() + service.interval()
            response = await self._post(url, body, headers, service.timeout)
            if response.status not in _BUSY:
                break
            pause = min(_seconds(response.wait, 0.5 * 2**tries), _LONGEST_WAIT)
            self._free_at[service.url] = max(self._free_at[service.url], time.monotonic() + pause)
        return response

    async def _post(self, url: str, body: Json, headers: Json, timeout: float) -> Response:
        try:
            async with self._http.post(
                url,
                data=msgspec.json.encode(body),
                headers={"Content-Type": "application/json"} | headers,
                timeout=aiohttp.ClientTimeout(timeout),
                allow_redirects=False,  # a redirect could name a host that the plan doesn't
            ) as response:
                content = await _read(response)
        except TimeoutError:
            raise Timeout(f"No answer came in {timeout:g}s.") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Failure(f"No answer came ({type(error).__name__}).") from None
        parsed = None
        with contextlib.suppress(InvalidInput):
            parsed = load_json(content)
        header = response.headers.get
        return Response(response.status, parsed, header("X-Turnseal-Level"), header("Retry-After"))


class Line:
    """One branch's calls. Those that an interrupted run had made are answered from its journal."""

    def __init__(
        self, exchange: Exchange, earlier: Iterable[Any], note: Callable[[Any], None]
    ) -> None:
        self._exchange, self._earlier, self._note = exchange, collections.deque(earlier), note

    async def post(
        self, service: Service, body: Json, path: str = "", headers: Json | None = None
    ) -> Response:
        """`headers` may leave out the bearer token, by giving it as None."""
        url = service.url.rstrip("/") + path if path else service.url
        sent: Json = {"Authorization": service.key and f"Bearer {service.key.get_secret_value()}"}
        sent |= {name: value.get_secret_value() for name, value in service.headers.items()}
        sent = {name: value for name, value in (sent | (headers or {})).items() if value}
        answer = await self._once(lambda: self._exchange.post(service, url, body, sent))
        return answer if isinstance(answer, Response) else Response(**answer)

    async def complete(self, who: str, model: Model, messages: list[Json], **more: Any) -> Message:
        request = {"model": model.model, "messages": messages} | more | model.options
        return message_in((await self.post(model, request, "/chat/completions")).ok(who), who)

    async def say(self, who: str, model: Model, messages: list[Json]) -> str:
        """The answer's text, less any reasoning before it."""
        return (await self.complete(who, model, messages)).text.rpartition("</think>")[2].strip()

    async def run(self, function: Callable[..., Any], timeout: float, /, **arguments: Any) -> Any:
        """Call the user's own code. `Denied` is let through, since it is a refusal."""
        self._exchange.spend()
        try:
            async with asyncio.timeout(timeout):
                result = await _in_thread(functools.partial(function, **arguments))
                result = await result if inspect.isawaitable(result) else result
            return load_json(msgspec.json.encode(result, enc_hook=_plain))
        except TimeoutError:
            raise Timeout(f"No answer came in {timeout:g}s.") from None
        except Denied:
            raise
        except (Exception, SystemExit) as error:
            raise Failure(f"The function raised {type(error).__name__}: {error}") from error

    async def hook(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """The same, for code that acts on a remote target, and so must not run again on resume."""

        async def call() -> Json:
            try:
                return {"result": await self.run(function, _HOOK_SECONDS, **arguments)}
            except Denied as error:  # the branch goes on, so the journal must hold this too
                return {"denied": str(error), "rule": error.rule}

        answer = await self._once(call)
        if "denied" in answer:
            raise Denied(answer["denied"], rule=answer["rule"])
        return answer["result"]

    async def _once(self, call: Callable[[], Awaitable[Any]]) -> Any:
        if self._earlier:
            return self._earlier.popleft()
        self._note(answer := await call())
        return answer


def message_in(body: Any, who: str) -> Message:
    try:
        return chat.decode_answer(body)
    except InvalidInput as error:
        raise Failure(f"The {who}'s answer can't be used: {error}.") from None


async def _read(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for piece in response.content.iter_any():
        content += piece
        if len(content) > limits.BODY_BYTES:
            raise Failure(f"The answer is over {limits.BODY_BYTES:,} bytes.")
    return bytes(content)


def _seconds(header: str | None, default: float) -> float:
    return float(header) if header and header.replace(".", "", 1).isdecimal() else default


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _in_thread(call: Callable[[], Any]) -> "asyncio.Future[Any]":
    """A daemon thread, because a pool would wait at exit for a function that hangs."""
    future = Future[Any]()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except (Exception, SystemExit) as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(future)
