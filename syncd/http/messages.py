"""HTTP requests and responses. Importing them loads no HTTP library."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from syncd.http.urls import Url

_TEXT_CHUNK_SIZE = 2**20


class TransportError(Exception):
    """A request has no complete response. It may have reached the server."""


class ConnectError(TransportError):
    """No connection was established, so no byte of the request was sent."""


class ResponseTimeoutError(TransportError):
    """The server did not read the request, or did not respond, within the timeout."""


class Headers(Mapping[str, str]):
    """Header fields by case-insensitive name. Repeated fields are joined with commas."""

    def __init__(self, fields: Iterable[tuple[str, str]] = ()) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in fields:
            self._values.setdefault(name.lower(), []).append(value)

    def get_all(self, name: str) -> list[str]:
        """Return the value of each field called `name`."""
        return self._values.get(name.lower(), [])

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __contains__(self, name: Any) -> bool:
        return name.lower() in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class TextBody:
    """A request body that is encoded in chunks, so that large `text` is not copied whole."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._size = len(text) if text.isascii() else sum(map(len, self))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._text), _TEXT_CHUNK_SIZE):
            yield self._text[start : start + _TEXT_CHUNK_SIZE].encode()


class Request(NamedTuple):
    """A request. The names in `headers` are in title case, so that each occurs once."""

    method: str
    url: Url
    headers: dict[str, str]
    body: bytes | Iterable[bytes]


class Response:
    """A response. Its body is in `content`, unless it is streamed by `iter_bytes`."""

    def __init__(
        self, status_code: int, content: bytes = b"", headers: Headers | None = None
    ) -> None:
        self.status_code = status_code
        self.content = content
        self.headers = Headers() if headers is None else headers
        self.is_success = 200 <= status_code < 300
        self.is_error = status_code >= 400

    @property
    def text(self) -> str:
        """`content`, decoded with the declared charset, or else as UTF-8."""
        if self.content and (
            charset := re.search(r'(?i)charset="?([\w-]+)', self.headers.get("Content-Type", ""))
        ):
            with suppress(LookupError, UnicodeError):
                return self.content.decode(charset[1], "replace")
        return self.content.decode(errors="replace")

    def parse_json(self) -> Any:
        """Return `content`, parsed as JSON."""
        return json.loads(self.content)

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield the decompressed body as it arrives."""
        return iter([self.content] if self.content else [])

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of a UTF-8 body, without their terminators."""
        with io.TextIOWrapper(open_chunks(self.iter_bytes()), "utf-8", "replace") as lines:
            yield from (line.removesuffix("\n") for line in lines)

    def read_prefix(self, size: int) -> bytes:
        """Return the first `size` bytes of the body. A streamed body can be read only once."""
        return open_chunks(self.iter_bytes()).read(size)


class CallbackReader(io.RawIOBase):
    """A binary stream that reads with the function `read_into`."""

    def __init__(self, read_into: Callable[[Any], int]) -> None:
        self._read_into = read_into

    def readable(self) -> bool:
        """Return true."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer`, and return the number of bytes, or 0 at the end."""
        return self._read_into(buffer)


def open_chunks(chunks: Iterator[bytes]) -> io.BufferedReader:
    """Return a binary stream of the concatenation of `chunks`, none of which may be empty."""
    current = io.BytesIO()

    def read_into(buffer: Any) -> int:
        nonlocal current
        if not (size := current.readinto(buffer)):
            current = io.BytesIO(next(chunks, b""))
        return size or current.readinto(buffer)

    return io.BufferedReader(CallbackReader(read_into))
