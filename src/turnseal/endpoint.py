"""A second model, behind an OpenAI-compatible URL."""

from typing import Any

from turnseal.errors import InvalidInput, UpstreamError
from turnseal.parsing import Json, load_json


class Endpoint:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        import httpx  # slow to import, and by default no second model is called

        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._client = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        self._failures = (httpx.HTTPError, InvalidInput)

    def request(self, path: str, body: Json | None = None) -> Any:
        try:
            response = self._client.request("GET" if body is None else "POST", path, json=body)
            if not response.is_success:
                raise UpstreamError(f"The model answered with status {response.status_code}.")
            return load_json(response.content)
        except self._failures as error:
            raise UpstreamError(f"The model gave no answer ({type(error).__name__}).") from error

    def say(self, model: str, messages: list[Json], **options: Any) -> str:
        answer = self.request("chat/completions", {"model": model, "messages": messages} | options)
        match answer:
            case {"choices": [{"message": {"content": str(text)}}, *_]}:
                return text
        raise UpstreamError("The model's answer holds no text.")
