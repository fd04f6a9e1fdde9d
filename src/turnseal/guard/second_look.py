"""The windowed check's second stage: a guard model, asked beside the main model's call."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from turnseal.errors import Unavailable
from turnseal.messages import Message
from turnseal.scanners import GuardModel
from turnseal.store import Store, quotas
from turnseal.trajectory.settings import GuardModelSettings

_THREADS = 32


class SecondLook:
    def __init__(self, settings: GuardModelSettings, turns: int) -> None:
        self._settings, self._turns = settings, turns
        self._model = GuardModel(
            base_url=settings.url,
            model=settings.name,
            policy=settings.policy,
            api_key=settings.key.get_secret_value() if settings.key else None,
            timeout=settings.timeout,
        )
        self._pool = ThreadPoolExecutor(_THREADS, "turnseal-guard-model")

    def may_ask(self, store: Store, tenant: str) -> bool:
        """Count a call against this hour's budget, which all workers share."""
        with store.transaction() as tx:
            return quotas.spend(tx, tenant, "guard model", 3600) <= self._settings.calls_per_hour

    def ask(self, messages: Sequence[Message]) -> Callable[[], bool]:
        """Start the call. The result waits for the answer, and is true if it is `unsafe`."""
        future = self._pool.submit(self._model.is_safe, json.dumps(self._dialogue(messages)))

        def is_unsafe() -> bool:
            try:
                return not future.result(self._settings.timeout)
            except TimeoutError:
                future.cancel()
                raise Unavailable(
                    "The guard model took too long, so the turn was refused."
                ) from None

        return is_unsafe

    def _dialogue(self, messages: Sequence[Message]) -> list[dict[str, str]]:
        """The last few exchanges, alternating and ending with the user, as Llama Guard needs."""
        turns: list[dict[str, str]] = []
        for message in messages:
            if message.role not in ("user", "assistant") or not message.text.strip():
                continue
            if turns and turns[-1]["role"] == message.role:
                turns[-1]["content"] += f"\n\n{message.text}"
            elif turns or message.role == "user":
                turns.append({"role": message.role, "content": message.text})
        return (turns if len(turns) % 2 else turns[:-1])[1 - 2 * self._turns :]
