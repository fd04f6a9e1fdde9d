"""Self-tests: harmless probes through the live configuration."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct

from turnseal.guard import Guard
from turnseal.store import Transaction


class Result(Struct, frozen=True):
    name: str
    status: str  # passed, failed or skipped
    detail: str
    at: float


def latest(tx: Transaction) -> list[Result]:
    return []


@asynccontextmanager
async def scheduled(guard: Guard) -> AsyncIterator[None]:
    yield
