"""The `max-shrink` rule, which keeps a truncated input from deleting a dataset."""

from syncd.errors import DataError

DEFAULT_MAX_SHRINK_PERCENT = 25.0
MIN_SHRINK_QUAD_COUNT = 100


def check_shrink(old_count: int, new_count: int, max_shrink_percent: float, source: str) -> None:
    """Raise `DataError` if going from `old_count` to `new_count` quads loses too many.

    That is all of them, or more than `max_shrink_percent` and at least MIN_SHRINK_QUAD_COUNT.
    """
    lost_count = old_count - new_count
    if old_count and not new_count:
        message = f"the input contains no quads, so all {old_count:,} would be deleted"
    elif lost_count >= MIN_SHRINK_QUAD_COUNT and lost_count * 100 > max_shrink_percent * old_count:
        message = (
            f"the dataset would shrink from {old_count:,} to {new_count:,} quads "
            f"({lost_count / old_count:.1%}), and max-shrink is {max_shrink_percent:g}%"
        )
    else:
        return
    hint = "If the input is incomplete, fetch it again. To accept it this once, add --force."
    raise DataError(message, code="max-shrink-exceeded", where=source, hint=hint)


def parse_percentage(text: str) -> float:
    """Parse a `max-shrink` value such as "25%". The sign is required, since 0.5 is ambiguous."""
    number = text.strip().removesuffix("%").strip()
    if "%" not in text or not number.replace(".", "", 1).isdecimal() or float(number) > 100:
        raise ValueError("must be a percentage from 0% to 100%, such as 25%")
    return float(number)
