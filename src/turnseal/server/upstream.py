"""The model provider. It gets Turnseal's own key, and never the caller's."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager

import aiohttp
from starlette.responses import Response

from turnseal import limits
from turnseal.errors import InvalidInput, Unavailable, UpstreamError, UpstreamTimeout
from turnseal.parsing import Json, load_json
from turnseal.server import wire
from turnseal.server.protocols.base import Protocol
from turnseal.server.sse import Splitter
from turnseal.server_settings import ServerSettings

_CONNECT_SECONDS = 10
_OVERLOADED = 529  # Anthropic's clients tell it from other failures
_KEPT = ("retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")


class Refusal(UpstreamError):
    """The provider's failure as the client needs to see it, with its advice on retrying."""

    def __init__(self, response: aiohttp.ClientResponse, body: Json, status: int) -> None:
        super().__init__(f"The upstream answered HTTP {response.status}.")
        headers = {name: response.headers[name] for name in _KEPT if name in response.headers}
        self.response = wire.json(body, status, headers)


class Upstream:
    def __init__(self, settings: ServerSettings, key: str | None) -> None:
        self._url = settings.upstream and settings.upstream.rstrip("/")
        self._key, self._timeout, self._longest = key, settings.timeout, settings.reply_timeout

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(
                total=self._longest,
                sock_connect=min(_CONNECT_SECONDS, self._timeout),
                sock_read=self._timeout,
            ),
        )

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self, protocol: Protocol, given: Mapping[str, str], path: str, body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        if not self._url:
            raise Unavailable("No model is configured: start the server with --upstream URL.")
        method, headers = "GET" if body is None else "POST", protocol.headers(given, self._key)
        try:  # aiohttp counts silence only once it has sent the body, which may never be read
            async with asyncio.timeout(self._timeout):
                with self._failures():
                    response = await self._session.request(
                        method, self._url + path, data=body, headers=headers, allow_redirects=False
                    )
        except TimeoutError:
            raise self._silent() from None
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

    async def events(self, response: aiohttp.ClientResponse) -> AsyncGenerator[list[bytes]]:
        """The data of server-sent events, in the batches in which they arrive."""
        splitter = Splitter()
        async with aclosing(self._chunks(response, limits.STREAM_BYTES)) as chunks:
            async for chunk in chunks:
                if batch := splitter.feed(chunk):
                    yield batch
        yield splitter.feed(b"\n\n")

    async def _chunks(self, response: aiohttp.ClientResponse, limit: int) -> AsyncGenerator[bytes]:
        size = 0
        try:
            with self._failures():
                async for chunk in response.content.iter_any():
                    if (size := size + len(chunk)) > limit:
                        raise UpstreamError(f"The upstream's reply is over {limit:,} bytes.")
                    yield chunk
        finally:
            response.release()

    def _silent(self) -> UpstreamTimeout:
        return UpstreamTimeout(
            f"The upstream was silent for {self._timeout:g} s (`server.timeout`)."
        )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        # The library's messages name the upstream's address, which callers have no need to know.
        try:
            yield
        except aiohttp.ServerTimeoutError as error:
            raise self._silent() from error
        except TimeoutError as error:
            took = f"took more than {self._longest:g} s (`server.reply_timeout`)"
            raise UpstreamTimeout(f"The upstream's reply {took}.") from error
        except aiohttp.ClientConnectorError as error:
            raise UpstreamError(
                f"The upstream can't be reached ({type(error).__name__})."
            ) from error
        except aiohttp.ClientError as error:
            raise UpstreamError(
                f"The upstream's reply broke off ({type(error).__name__})."
            ) from error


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
