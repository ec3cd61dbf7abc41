"""The errors of a log directory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from syncd.errors import ConfigError, DataError, TryLater, Unavailable
from syncd.formats.patch_frames import FrameError


class LogNotFoundError(ConfigError):
    """The directory holds no log, or no longer holds the log that was opened."""


class HeadConflictError(TryLater):
    """The head is not the expected one. Nothing was appended."""


class DuplicatePatchIdError(DataError):
    """A retained patch has the same id. Nothing was appended."""


class VersionCompactedError(DataError):
    """The version precedes the oldest retained patch."""


class DiskFullError(Unavailable):
    """The file system has no space left. The log is unchanged."""


def build_corruption_error(cause: str, path: str) -> DataError:
    """Return the error for stored data that is missing or has been altered."""
    return DataError(
        f"the log is corrupt: {cause}",
        code="log-corrupt",
        where=path,
        hint="Restore the log directory from a backup.",
    )


@contextmanager
def translate_storage_errors(path: str) -> Iterator[None]:
    """Convert an `OSError` or a `FrameError` into an error that names `path`."""
    try:
        yield
    except FrameError as error:
        raise build_corruption_error(str(error), path) from None
    except OSError as error:
        message, where = f"cannot access the log: {error.strerror}", str(error.filename or path)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(
                f"cannot write to the log: {error.strerror}",
                code="log-disk-full",
                where=where,
                hint="Free disk space, then try again.",
            ) from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            hint = "Check the path, and its permissions for the user who runs syncd."
            raise ConfigError(message, code="log-access-denied", where=where, hint=hint) from None
        raise Unavailable(message, code="log-io-error", where=where) from None
