"""Every way Turnseal says no. Each error knows its code and its HTTP status."""


class TurnsealError(Exception):
    code = "error"
    status = 500


class ConfigError(TurnsealError):
    code = "invalid_config"


class InvalidInput(TurnsealError):
    code = "invalid_request"
    status = 400


class TooLarge(InvalidInput):
    code = "too_large"
    status = 413


class Unauthenticated(TurnsealError):
    code = "unauthenticated"
    status = 401


class NotFound(TurnsealError):
    """Also raised for what belongs to someone else, so that ids can't be probed."""

    code = "not_found"
    status = 404


class Conflict(TurnsealError):
    code = "conflict"
    status = 409


class Denied(TurnsealError):
    """A control refused. `rule` names it, and `id` is what `turnseal explain` takes."""

    code = "denied"
    status = 403

    def __init__(self, message: str, *, rule: str | None = None, id: str | None = None) -> None:
        super().__init__(message)
        self.rule = rule or self.code
        self.id = id


class ApprovalRequired(Denied):
    """The call is waiting for a person. `id` is the approval's."""

    code = "approval_required"


class Stopped(Denied):
    """The kill switch is on. Only an operator lifts it."""

    code = "kill_switch"


class ForgedHistory(Denied):
    code = "forged_history"


class HistoryExpired(Denied):
    code = "history_expired"


class RequestTimeout(TurnsealError):
    code = "request_timeout"
    status = 408


class RateLimited(TurnsealError):
    """Nothing was done, and the same request may succeed in `retry_after` seconds."""

    code = "rate_limited"
    status = 429

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Overloaded(RateLimited):
    """The same, when the caller is not to blame."""

    code = "overloaded"
    status = 503


class Unavailable(TurnsealError):
    """A part that the decision depends on has failed, so nothing was let through."""

    code = "unavailable"
    status = 503


class ShuttingDown(Unavailable):
    code = "shutting_down"


class UpstreamError(TurnsealError):
    code = "upstream_error"
    status = 502


class UpstreamTimeout(UpstreamError):
    code = "upstream_timeout"
    status = 504
