"""The `click` type of an option that is a duration but not a setting."""

import re

import click

from syncd.config.field_types import parse_duration


class DurationType(click.ParamType):  # type: ignore[type-arg]  # Generic only in newer click.
    """Converts a duration such as 30s or 7d, or zero, to seconds."""

    name = "duration"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        """Return `value` in seconds, or fail with a usage error."""
        if re.fullmatch(r"0(?:ms|s|m|h|d)?", value):
            return 0.0
        try:
            return parse_duration(value)
        except ValueError:
            self.fail(f"{value!r} is not a duration with its unit, such as 30s, 12h or 7d")
