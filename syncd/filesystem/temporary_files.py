"""Reports a full temporary directory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from syncd.errors import Unavailable


@contextmanager
def translate_write_errors() -> Iterator[None]:
    """Convert an `OSError` from writing a temporary file to an error that names its directory."""
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot write temporary files: {error.strerror}",
            code="temporary-file-failed",
            where=tempfile.tempdir or "",
            hint="Free disk space there, or set TMPDIR to a directory on a larger disk.",
        ) from None


def discard_temporary_file(file: IO[bytes]) -> None:
    """Close `file`. Closing retries a failed flush, whose error would replace the reported one."""
    with suppress(OSError):
        file.close()
