"""The value types of settings, with their validators."""

import math
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from pydantic_core import CoreSchema, core_schema

from syncd import terms
from syncd.config.sections import run_after, run_before, run_with_base
from syncd.http.options import is_url

_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, repr=False)
class Secret:
    """Text that `repr` and `str` do not show."""

    value: str

    def __bool__(self) -> bool:
        return bool(self.value)

    @classmethod
    def build_schema(cls) -> CoreSchema:
        """Return the schema that converts text or a number to an instance."""
        return run_after(cls)(core_schema.str_schema(coerce_numbers_to_str=True))


def parse_duration(value: Any, allows_zero: bool = False) -> float:
    """Return `value` in seconds, or raise `ValueError`."""
    # Only the Python API passes numbers: flags and YAML values are text.
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(value)):
        seconds = float(match[1]) * _SECONDS_BY_UNIT[match[2]]
    is_number = type(seconds) in (int, float)
    if not (is_number and (0 < seconds < math.inf or (allows_zero and seconds == 0))):
        raise ValueError("must be a positive duration with its unit, such as 500ms, 1s or 5m")
    return float(seconds)


def _parse_iri(value: str) -> str:
    value = value.removeprefix("<").removesuffix(">")
    if "\\" in terms.format_iri(value):
        raise ValueError("contains a character that is not allowed in an IRI")
    return value


def _parse_graph_name(name: str) -> str:
    return name if name == "default" else _parse_iri(name)


def _parse_graph_pattern(pattern: str) -> str:
    """Validate `pattern`, in which a leading `*` may match the scheme."""
    return pattern if pattern.startswith("*") else _parse_graph_name(pattern)


def _validate_address(value: str) -> str:
    if not re.fullmatch(r"(?:.*:)?\d{1,5}", value) or int(value.rpartition(":")[2]) > 65535:
        raise ValueError("must be a port or HOST:PORT, such as 127.0.0.1:9464")
    return value


def _validate_url(value: str) -> str:
    if not is_url(value):
        raise ValueError("must begin with http:// or https://")
    return value


def resolve_path(value: str, base: str) -> str:
    """Resolve the path `value` against `base`, the directory of the configuration file."""
    return os.path.join(base, os.path.expanduser(value))


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[float, run_before(parse_duration)]
DurationOrZero = Annotated[float, run_before(lambda value: parse_duration(value, True))]
Iri = Annotated[str, run_after(_parse_iri)]
Url = Annotated[str, run_after(_validate_url)]
FilePath = Annotated[str, run_with_base(resolve_path)]
OneOrMore = run_before(_wrap_in_list)
GraphName = Annotated[str, run_after(_parse_graph_name)]
GraphPattern = Annotated[str, run_after(_parse_graph_pattern)]
Address = Annotated[str, run_after(_validate_address)]
