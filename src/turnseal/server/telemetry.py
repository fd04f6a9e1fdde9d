"""Attach metrics, traces and the log's format to the server."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnseal.alerts.settings import TelemetrySettings
from turnseal.errors import ConfigError
from turnseal.guard import Guard
from turnseal.server.logs import LogFormat
from turnseal.server.metrics import Metrics

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_EXPORT_SECONDS = 2  # so that a dead collector doesn't hold up a shutdown


def routes(guard: Guard) -> list[BaseRoute]:
    exported = guard.core.config.metrics.exporter == "prometheus"
    return [Route("/metrics", Metrics(guard).scrape)] if exported else []


def middleware(guard: Guard) -> list[Middleware]:
    settings = guard.core.config.telemetry
    lifetime = Middleware(_Lifetime, settings, _exporting(settings) if settings.traces else None)
    return [lifetime, Middleware(_Traced)] if settings.traces else [lifetime]


class _Lifetime:
    """Set up when the server starts, since uvicorn configures logging after the app is made."""

    def __init__(
        self, app: ASGIApp, settings: TelemetrySettings, provider: "TracerProvider | None"
    ) -> None:
        self._app, self._settings, self._provider = app, settings, provider

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await self._app(scope, receive, send)

        async def flushing(message: Message) -> None:
            # uvicorn ends by raising its signal again, so nothing would be exported at exit.
            if self._provider and message["type"] == "lifespan.shutdown.complete":
                await asyncio.to_thread(self._provider.force_flush)
            await send(message)

        with _logging(self._settings):
            await self._app(scope, receive, flushing)


@contextlib.contextmanager
def _logging(settings: TelemetrySettings) -> Iterator[None]:
    """To standard error, unless the app runs in a program that has set up its own logging."""
    root, uvicorn = logging.getLogger(), logging.getLogger("uvicorn")
    if root.handlers:
        yield
        return
    handler, before = logging.StreamHandler(), (uvicorn.handlers, uvicorn.propagate)
    handler.setFormatter(LogFormat(settings))
    root.addHandler(handler)
    uvicorn.handlers, uvicorn.propagate = [], True
    try:
        yield
    finally:
        root.removeHandler(handler)
        uvicorn.handlers, uvicorn.propagate = before


class _Traced:
    """A span names the route's pattern. The path, query and headers are the client's own text."""

    def __init__(self, app: ASGIApp) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._app, self._tracer = app, trace.get_tracer("turnseal")
        self._extract = TraceContextTextMapPropagator().extract

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from opentelemetry.trace import SpanKind, StatusCode

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        method, status = scope["method"] if scope["method"] in _METHODS else "_OTHER", 500
        given = Headers(scope=scope).get("traceparent")

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        with self._tracer.start_as_current_span(
            method,
            self._extract({"traceparent": given}) if given else None,
            SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                await self._app(scope, receive, noting)
            finally:
                if route := getattr(scope.get("route"), "path", None):
                    span.update_name(f"{method} {route}")
                    span.set_attribute("http.route", route)
                span.set_attribute("http.request.method", method)
                span.set_attribute("http.response.status_code", status)
                span.set_status(StatusCode.ERROR if status >= 500 else StatusCode.UNSET)


def _exporting(settings: TelemetrySettings) -> "TracerProvider | None":
    """A provider that exports by OTLP, unless the program has one already."""
    from opentelemetry import trace

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError("`telemetry.traces` needs Turnseal's `otel` extra installed.") from None
    name = os.environ.get("OTEL_SERVICE_NAME", "turnseal")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    exporter = OTLPSpanExporter(settings.otlp_endpoint, timeout=_EXPORT_SECONDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider
