"""The error classes, each with its exit code and its default error code."""

from collections.abc import Iterable
from typing import Any

from syncd.remedies import Remedy


class SyncdError(Exception):
    """An error with a stable `code`, a message (`what`), a location (`where`) and remedies.

    `hint` is advice in prose. `remedies` holds the actions that syncd itself can perform.
    """

    exit_code = 1
    code = "internal-error"

    def __init__(
        self,
        what: str,
        *,
        code: str | None = None,
        where: str = "",
        hint: str = "",
        remedies: Iterable[Remedy] = (),
    ) -> None:
        super().__init__(what)
        self.what = what
        self.code = code or self.code
        self.where = where
        self.hint = hint
        self.remedies = list(remedies)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with `args`, which lack a subclass's other parameters.
        return type(self).__new__, (type(self), *self.args), vars(self)

    def __str__(self) -> str:
        details = [f"at: {self.where}"] if self.where else []
        details += self.hint.splitlines()
        details += [f"{remedy.purpose}: {remedy!r}" for remedy in self.remedies]
        return "\n  ".join(map(escape_control_characters, [f"{self.what} [{self.code}]", *details]))


class UsageError(SyncdError):
    """The arguments of a command or call are invalid."""

    exit_code = 2
    code = "invalid-usage"


class DataError(SyncdError):
    """The input contains data that cannot be applied."""

    exit_code = 65
    code = "invalid-data"


class InvalidTransactionError(DataError):
    """One transaction halts a pipeline, and `skip` can exclude it."""

    code = "invalid-transaction"

    def __init__(
        self,
        what: str,
        *,
        where: str,
        code: str | None = None,
        hint: str = "",
        remedies: Iterable[Remedy] = (),
        bad_rows: bool = False,
    ) -> None:
        super().__init__(what, code=code, where=where, hint=hint, remedies=remedies)
        self.bad_rows = bad_rows
        """Whether rejecting only its invalid rows may be sufficient."""


class Refused(DataError):
    """The store rejected a request."""


class RequestTooLargeError(Refused):
    """The store rejected a request because of its size."""

    code = "request-too-large"


class TryLater(SyncdError):
    """A transient failure: the same operation may succeed when retried."""

    exit_code = 75
    code = "temporary-failure"
    retry_after: float | None = None


class Unavailable(TryLater):
    """A store or a log is unreachable. Nothing was written."""


class OutcomeUnknown(TryLater):
    """A request was sent, and may or may not have been applied."""


class Waiting(TryLater):
    """The next transaction has not been completely written yet."""


class ConfigError(SyncdError):
    """A setting or a credential is invalid."""

    exit_code = 78
    code = "invalid-configuration"


def escape_control_characters(text: str) -> str:
    """Escape control characters in `text`, which prevents log and terminal injection."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def truncate_text(text: str, limit: int = 80) -> str:
    """Return at most `limit` characters of `text`, with an ellipsis if it is longer."""
    return text if len(text) <= limit else f"{text[:limit]}…"
