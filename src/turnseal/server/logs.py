"""The lines of the server's log."""

import copy
import json
import logging
import re
import time
import traceback
from datetime import UTC, datetime

from turnseal.alerts.settings import TelemetrySettings
from turnseal.errors import RateLimited, TurnsealError

_QUIET = 10  # seconds between two lines about one kind of fault
_log = logging.getLogger("turnseal")
_logged: dict[str, float] = {}


def note_fault(error: TurnsealError) -> None:
    """Tell the operator what callers are being told, without a line for each request."""
    now = time.monotonic()
    if (error.status < 500 and not isinstance(error, RateLimited)) or now < _logged.get(
        error.code, 0
    ):
        return
    _logged[error.code], cause = now + _QUIET, str(error)
    if not cause.startswith("The store failed"):  # others may go on to quote a conversation
        cause = re.split(r"[:.] ", cause, maxsplit=1)[0]
    _log.warning("Requests are failing with `%s`: %s", error.code, cause)


class LogFormat(logging.Formatter):
    """One line to a record. An exception is named, not quoted: it may hold a user's text."""

    def __init__(self, settings: TelemetrySettings) -> None:
        super().__init__()
        self._json, self._quotes = settings.logs == "json", settings.exception_text

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "severity": record.levelname, "logger": record.name}
        if self._json and (fields := getattr(record, "turnseal", None)):
            return json.dumps(line | fields)
        message, stack = self._message(record), list[str]()
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            stack = [self._name(error), *(f"{f.filename}:{f.lineno} {f.name}" for f in frames)]
        if self._json:
            return json.dumps(line | {"message": message} | ({"exception": stack} if stack else {}))
        parts = " ".join([*line.values(), message]), *stack
        return "\n  ".join(p if p.isprintable() else repr(p)[1:-1] for p in parts)

    def _message(self, record: logging.LogRecord) -> str:
        safe = copy.copy(record)
        if isinstance(record.msg, BaseException):
            safe.msg = self._name(record.msg)
        if isinstance(record.args, tuple):
            named = (self._name(a) if isinstance(a, BaseException) else a for a in record.args)
            safe.args = tuple(named)
        message = safe.getMessage().strip()
        # asyncio goes on to quote the task that failed, with its exception.
        quotes = self._quotes or record.name != "asyncio"
        return message if quotes else message.partition("\n")[0]

    def _name(self, error: BaseException) -> str:
        chain = [error]
        while (cause := chain[-1].__cause__) and cause not in chain:
            chain.append(cause)
        return " from ".join(type(e).__name__ + (f": {e}" if self._quotes else "") for e in chain)
