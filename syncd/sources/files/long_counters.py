"""Detects gaps in counters that have as many digits as a Unix timestamp."""

import os
import re
import time
from itertools import pairwise

from syncd.sources.files.file_index import FileIndex

_LONG_NUMBER = re.compile(r"(.*?)(?<!\d)(\d{10,})(\D*)", re.ASCII)
_CALENDAR_PREFIX = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_TIMESTAMP_LENGTHS = (10, 13, 16, 19)
_MIN_TIMESTAMP = 1_200_000_000
"""In January 2008, before any patch log was written."""
_MAX_CLOCK_OFFSET_SECONDS = 86_400
_NEIGHBOR_COUNT = 4


def find_long_counter_gap(
    file_index: FileIndex, earlier_name: str, later_name: str
) -> range | None:
    """Return the values missing between two names, or `None` unless they end in a long counter."""
    earlier, later = _LONG_NUMBER.fullmatch(earlier_name), _LONG_NUMBER.fullmatch(later_name)
    if not (earlier and later and earlier.group(1, 3) == later.group(1, 3)):
        return None
    digits = later[2]
    if _CALENDAR_PREFIX.match(digits) or not (gap := range(int(earlier[2]) + 1, int(digits))):
        return None
    seconds = int(digits[:10])
    is_plausible = _MIN_TIMESTAMP <= seconds <= time.time() + _MAX_CLOCK_OFFSET_SECONDS
    if not (is_plausible and len(digits) in _TIMESTAMP_LENGTHS):
        return gap
    if not _has_consecutive_neighbors(file_index, later_name):
        return None
    # A writer may also create one file in each second, and then pause.
    modification_time = os.path.getmtime(file_index.get_path(later_name))
    is_creation_time = abs(modification_time - seconds) < _MAX_CLOCK_OFFSET_SECONDS
    return None if is_creation_time and len(digits) == _TIMESTAMP_LENGTHS[0] else gap


def _has_consecutive_neighbors(file_index: FileIndex, name: str) -> bool:
    """Return whether at least half of the increments around `name` are 1."""
    index = file_index.find_index(name)
    names = file_index.base_names[max(index - 1 - _NEIGHBOR_COUNT, 0) : index + 1 + _NEIGHBOR_COUNT]
    numbers = [int(match[2]) for match in map(_LONG_NUMBER.fullmatch, names) if match]
    increments = [second - first for first, second in pairwise(numbers)]
    return 2 * increments.count(1) >= max(len(increments), 1)
