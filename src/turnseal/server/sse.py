"""Server-sent events, from bytes that may be cut anywhere."""

from turnseal import limits
from turnseal.errors import UpstreamError

_BOM = b"\xef\xbb\xbf"


class Splitter:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        events = []
        for piece in chunk.splitlines(keepends=True):
            second_half, self._after_cr = self._after_cr and piece == b"\n", piece.endswith(b"\r")
            if second_half:
                continue
            self._line += piece
            if not piece.endswith((b"\n", b"\r")):
                break
            line = self._line.removeprefix(_BOM).rstrip(b"\r\n")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data += line[5:].strip() + b"\n"
            elif not line:
                if data := self._data.strip():
                    events.append(bytes(data))
                self._data.clear()
        if len(self._line) + len(self._data) > limits.BODY_BYTES:
            raise UpstreamError(f"An event from the upstream is over {limits.BODY_BYTES:,} bytes.")
        return events
