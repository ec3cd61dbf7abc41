"""Converts unexpected exceptions to errors, and selects the exit code for several errors."""

import errno
import os
from collections.abc import Iterable

from syncd.errors import SyncdError, TryLater, Unavailable


def select_exit_code(exit_codes: Iterable[int]) -> int:
    """Return the most severe of `exit_codes`. A permanent error outranks a temporary one."""
    return max(exit_codes, key=lambda code: (code not in (0, TryLater.exit_code), code), default=0)


def wrap_unexpected_error(exception: Exception) -> SyncdError:
    """Return the error for a full disk or a defect. Raise a `BrokenPipeError` again."""
    if os.environ.get("SYNCD_TRACEBACK") or isinstance(exception, BrokenPipeError):
        raise exception
    error: SyncdError
    no_space_codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if isinstance(exception, OSError) and exception.errno in no_space_codes:
        error = Unavailable(
            f"cannot write: {exception.strerror}",
            code="output-disk-full",
            hint="Free disk space for the output, and in $TMPDIR.",
        )
    else:
        error = SyncdError(
            f"unexpected {type(exception).__name__}: {exception}",
            code="internal-error",
            hint="Run again with SYNCD_TRACEBACK=1 to get the traceback.",
        )
    error.__cause__ = exception
    return error
