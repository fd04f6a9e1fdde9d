"""Remember what was found in a text, so that a history is not read again on every turn."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sized
from typing import Generic, TypeVar

T = TypeVar("T")


class Remembered(Generic[T]):
    """A function of a text, with its recent results kept by digest: no text is kept."""

    def __init__(self, compute: Callable[[str], T], size: int = 16_384) -> None:
        """Each result counts one toward `size`, and each item in it one more."""
        self._compute = compute
        self._room = size
        self._results: OrderedDict[bytes, T] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, text: str) -> T:
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        with self._lock:
            if digest in self._results:
                self._results.move_to_end(digest)
                return self._results[digest]
        result = self._compute(text)
        with self._lock:
            if digest not in self._results:
                self._results[digest] = result
                self._room -= _weight(result)
            while self._room < 0 and self._results:
                self._room += _weight(self._results.popitem(last=False)[1])
        return result


def _weight(result: object) -> int:
    return 1 + len(result) if isinstance(result, Sized) else 1
