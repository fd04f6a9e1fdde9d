"""Where roles and server-side facts come from. Nothing is cached: each call asks again."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import ImportString, SecretStr, model_validator

from turnseal.identity.principal import Principal
from turnseal.parsing import Json, load_json
from turnseal.settings import Duration, Section, Url

if TYPE_CHECKING:
    import httpx


class Source(Section):
    """A Python callable or an HTTP endpoint."""

    python: ImportString[Callable[..., Any]] | None = None
    url: Url | None = None
    token: SecretStr | None = None
    timeout: Duration = 2

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.python is None) == (self.url is None):
            raise ValueError("give either `python` or `url`")
        if inspect.iscoroutinefunction(self.python):
            raise ValueError("`python` must be a plain function; async code runs it in a thread")
        return self

    def ask(self, principal: Principal, **question: Any) -> Any:
        """Call `python(principal, *question)`, or POST the same as JSON."""
        if self.python:
            return self.python(principal, *question.values())
        who: Json = {"id": principal.id, "tenant": principal.tenant}
        response = _client().post(
            str(self.url),
            json={"principal": who, **question},
            headers={"Authorization": f"Bearer {self.token.get_secret_value()}"}
            if self.token
            else None,
            timeout=self.timeout,
        )
        if not response.is_success:
            raise OSError(f"it answered HTTP {response.status_code}")
        return load_json(response.content or b"null")


@functools.cache
def _client() -> "httpx.Client":
    import httpx  # slow to import, and only HTTP sources need it

    return httpx.Client()
