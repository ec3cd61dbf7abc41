from datetime import UTC, datetime

import pytest

from syncd.errors import UsageError
from syncd.sources.points import parse_point


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-01", datetime(2024, 3, 1, 23, 59, 59, 999999, UTC)),
        ("2024-03-01 12:30", datetime(2024, 3, 1, 12, 30, tzinfo=UTC)),
        ("2024-03-01t12:00:00z", datetime(2024, 3, 1, 12, tzinfo=UTC)),
        ("2024-03-01T12:00:00+01:00", datetime(2024, 3, 1, 11, tzinfo=UTC)),
        ("20240301", None),
        ("2024-03-01@120", None),
        ("2024-03-01.rdfp", None),
        ("0:41", None),
    ],
)
def test_point_is_a_time_only_in_iso_format(text, expected):
    assert parse_point(text).time == expected


def test_nonexistent_date_is_refused():
    with pytest.raises(UsageError):
        parse_point("2024-02-30")
