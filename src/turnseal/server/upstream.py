"""The model provider. It gets Turnseal's own key, and never the caller's."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager

import aiohttp
from starlette.responses import Response

from turnseal import limits
from turnseal.errors import InvalidInput, Unavailable, UpstreamError, UpstreamTimeout
from turnseal.parsing import Json, load_json
from turnseal.server import wire
from turnseal.server.protocols.base import Protocol

_CONNECT_SECONDS = 10
_OVERLOADED = 529  # Anthropic's clients tell it from other failures
_KEPT = ("retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_EVENT_END = re.compile(rb"\r?\n\r?\n")


class Refusal(UpstreamError):
    """The provider's failure as the client needs to see it, with its advice on retrying."""

    def __init__(self, response: aiohttp.ClientResponse, body: Json, status: int) -> None:
        super().__init__(f"The upstream answered HTTP {response.status}.")
        headers = {name: response.headers[name] for name in _KEPT if name in response.headers}
        self.response = wire.json(body, status, headers)


class Upstream:
    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        self._url = url and url.rstrip("/")
        self._key, self._timeout = key, timeout

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(_CONNECT_SECONDS, self._timeout), sock_read=self._timeout
            ),
        )

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self, protocol: Protocol, given: Mapping[str, str], path: str, body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        if not self._url:
            raise Unavailable("No model is configured: start the server with --upstream URL.")
        with self._failures():
            response = await self._session.request(
                "GET" if body is None else "POST",
                self._url + path,
                data=body,
                headers=protocol.headers(given, self._key),
                allow_redirects=False,
            )
        if not 200 <= response.status < 300:
            raise _failure(protocol, response, await self.read(response))
        return response

    async def read(self, response: aiohttp.ClientResponse, limit: int = limits.BODY_BYTES) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(response, limit)])

    async def forward(
        self, protocol: Protocol, given: Mapping[str, str], path: str, body: bytes | None = None
    ) -> Response:
        response = await self.send(protocol, given, path, body)
        content = await self.read(response, limits.STREAM_BYTES)  # embeddings are bulky
        return Response(content, media_type="application/json")

    async def events(self, response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
        """The data of server-sent events, in the batches in which they arrive."""
        buffer = bytearray()
        async for chunk in self._chunks(response, limits.STREAM_BYTES):
            searched = max(len(buffer) - 3, 0)
            buffer += chunk
            if _EVENT_END.search(buffer, searched):
                *events, rest = _EVENT_END.split(bytes(buffer))
                buffer = bytearray(rest)
                yield list(filter(None, map(_data, events)))
        if data := _data(bytes(buffer)):
            yield [data]

    async def _chunks(self, response: aiohttp.ClientResponse, limit: int) -> AsyncIterator[bytes]:
        size = 0
        try:
            with self._failures():
                async for chunk in response.content.iter_any():
                    if (size := size + len(chunk)) > limit:
                        raise UpstreamError(f"The upstream's reply is over {limit:,} bytes.")
                    yield chunk
        finally:
            response.release()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        # The library's messages name the upstream's address, which callers have no need to know.
        try:
            yield
        except TimeoutError as error:
            message = f"The upstream was silent for {self._timeout:g} s (`server.timeout`)."
            raise UpstreamTimeout(message) from error
        except aiohttp.ClientConnectorError as error:
            raise UpstreamError(
                f"The upstream can't be reached ({type(error).__name__})."
            ) from error
        except aiohttp.ClientError as error:
            raise UpstreamError(
                f"The upstream's reply broke off ({type(error).__name__})."
            ) from error


def _data(event: bytes) -> bytes:
    lines = (line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
    return b"\n".join(lines)


def _failure(protocol: Protocol, response: aiohttp.ClientResponse, content: bytes) -> UpstreamError:
    status = response.status
    if status in (401, 403):  # passed on, it would blame the caller's key, and may quote ours
        return UpstreamError(f"The upstream refused TURNSEAL_UPSTREAM_KEY (HTTP {status}).")
    if not 400 <= status < 500 and status != _OVERLOADED:
        error = UpstreamError(f"The upstream answered HTTP {status}.")
        return Refusal(response, protocol.problem(error), error.status)
    try:
        body = load_json(content)
    except InvalidInput:
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("error"), dict):
        said = content[:500].decode(errors="replace")
        body = protocol.problem(UpstreamError(f"The upstream answered HTTP {status}: {said}"))
    return Refusal(response, body, status)
