"""Regular expressions that are compiled on first use, since most commands use few of them."""

import re
from functools import cached_property
from operator import attrgetter
from typing import Any, AnyStr, cast


def compile_lazily(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`, but only for calling the pattern's methods: `re.match` rejects it."""
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))


def _delegate_method(name: str) -> Any:
    # The compiled pattern's bound method is cached, so a later call has no indirection.
    return cached_property(attrgetter(f"compiled.{name}"))


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    @cached_property
    def compiled(self) -> re.Pattern[Any]:
        return re.compile(self.pattern, self._flags)

    findall = _delegate_method("findall")
    finditer = _delegate_method("finditer")
    fullmatch = _delegate_method("fullmatch")
    match = _delegate_method("match")
    search = _delegate_method("search")
    split = _delegate_method("split")
    sub = _delegate_method("sub")
    subn = _delegate_method("subn")
