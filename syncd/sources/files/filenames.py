"""Parses file names: which are ignored, which are rotations, and how they sort."""

import os
import re
from typing import Literal, NamedTuple

from syncd.filesystem.compression import strip_compression_suffix
from syncd.formats.registry import is_binary
from syncd.lazy_patterns import compile_lazily

Order = Literal["auto", "natural", "rotated"]
NameSortKey = tuple[str, int, str]

# docs/reference/file-sources.md lists these names.
_TEMPORARY = compile_lazily(
    r"^[.#]|^tmp-\d+$|(?:~|\.(?:te?mp|part|partial|filepart|crdownload|sw[op]|bak|orig|lock))$",
    re.I,
)
_METADATA = compile_lazily(
    r"^(?:(?:readme|licen[cs]e|notice)(?:\.(?:md|rst|txt|html))?|source\.cfg|disabled|lost\+found"
    r"|(?:md5|sha\d+)sums(?:\.txt)?)$|\.(?:md5|sha\d*|sig|asc)$",
    re.I,
)
_PATCH_NAME = compile_lazily(r"\.(?:rdfp|rdp|trp|log)(?:[.-]|$)|\d")
_NUMBERED = compile_lazily(r"(?!tmp-)[\w-]*+(?:\.\d++)?(?<=\d)(?:\.rdfp|\.trp)?", re.I)
_PATCH_ROW = compile_lazily(
    rb"^(?:\xef\xbb\xbf)?\s*(?:(?:H|A|D|PA|PD)\s+[\w<\"']+[\s:]|T[XB]\b)", re.M
)
_PARTIAL_ROW = compile_lazily(rb"\s*(?:T|P|(?:H|A|D|PA|PD)(?:\s+[\w<\"']*)?)")
_ROTATION = compile_lazily(
    r"(?:[-._](?:(?:19|20)[0-9]{2}-?[01][0-9]-?[0-3][0-9][-_T0-9]*|1[0-9]{9})"
    r"|\.([0-9]{1,3})|\.([0-9]{4,}))$"
)
_ROTATION_START = compile_lazily(r"\.[0-9]|[-_](?:(?:19|20)[0-9]{2}-?[01][0-9]-?[0-3]|1[0-9]{9})")
_NUMBER = compile_lazily(r"\d+", re.ASCII)
_DATE = compile_lazily(
    r"(?<!\d)(?:(?:19|20)\d\d(?:[-_./](?:0[1-9]|1[0-2])(?!\d)"
    r"|[-_./]?(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))|1\d{9})"
)
_DECEMBER = compile_lazily(r"(?:19|20)\d\d12")
_SEQUENCE_NAME = compile_lazily(r"[A-Za-z_.-]*+([0-9]++)(?:\.(?:rdfp|rdp|trp|log))?", re.I)
_YEAR_OR_MONTH = compile_lazily(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])?")
_SIMPLE_NAME = compile_lazily(r"([A-Za-z_-]*+)(?=[0-9])0*+([0-9]*+)(?:\.([A-Za-z]+))?")
_EXTENSION = compile_lazily(r"\.(?=[A-Za-z]+(?:$|[.-]))")


class RotatedName(NamedTuple):
    """The parsed name of a rotated file, such as `log.2`."""

    live_name: str
    shift: int | None
    """`None` in a dated name."""


def get_ignore_reason(name: str) -> str | None:
    """Return why `name` is on the list of ignored names, or `None` if it is not."""
    base_name = strip_compression_suffix(os.path.basename(name))
    if _TEMPORARY.search(base_name):
        return "hidden or temporary"
    return "not a patch" if _METADATA.search(base_name) else None


def is_numbered_patch(base_name: str) -> bool:
    """Return whether `base_name` is a numbered patch, without the slower ignore checks."""
    return bool(_NUMBERED.fullmatch(base_name))


def needs_content_check(name: str) -> bool:
    """Return whether `name` alone does not identify the file as a patch."""
    return not _PATCH_NAME.search(os.path.basename(name))


def may_be_patch(head: bytes) -> bool:
    """Return whether a file that starts with `head` may be a patch, or become one."""
    lines = [line for line in head.splitlines() if line.strip() and b"#" not in line[:4]]
    is_partial_row = len(lines) == 1 and _PARTIAL_ROW.fullmatch(lines[0])
    return not lines or is_binary(head) or bool(is_partial_row) or has_patch_row(head)


def has_patch_row(head: bytes) -> bool:
    """Return whether a line of `head` starts like a row of a text patch."""
    return bool(_PATCH_ROW.search(head))


def parse_rotation(base_name: str) -> RotatedName | None:
    """Parse `log.2`, `log.002` or `log-2027-01-05` as a rotation of `log`."""
    # Most names end in an extension, and need no regex search.
    match = None if base_name[-1:].islower() else _ROTATION.search(base_name)
    if match is None or match[2]:
        return None
    return RotatedName(base_name[: match.start()], int(match[1]) if match[1] else None)


def select_possible_rotations(base_names: list[str]) -> list[str]:
    """Return a superset of the names that are rotations, with or without an extension."""
    return list(filter(_ROTATION_START.search, base_names))


def get_live_name_with_extension(base_name: str) -> str | None:
    """Return `log.rdfp` for the ambiguous names `log.1.rdfp` and `log-20270105.rdfp`."""
    base, dot, extension = base_name.rpartition(".")
    rotation = parse_rotation(base) if extension.isalpha() else None
    return rotation and rotation.live_name + dot + extension


def is_dated(base_name: str) -> bool:
    """Return whether `base_name` is a rotation with a date, which is never renamed."""
    rotation = parse_rotation(base_name)
    return rotation is not None and rotation.shift is None


def is_shifted(base_name: str) -> bool:
    """Return whether `base_name` is a rotation whose number increases with each later rotation."""
    rotation = parse_rotation(base_name)
    return rotation is not None and rotation.shift is not None


def get_live_name(base_name: str) -> str:
    """Return `log` for a rotation such as `log.2`, or for Jena's ascending `log.0002`."""
    match = _ROTATION.search(base_name)
    return base_name[: match.start()] if match else base_name


def build_natural_key(base_name: str) -> NameSortKey:
    """Return a key that sorts `patch.rdfp` before `patch-9.rdfp` before `patch-10.rdfp`."""
    if match := _SIMPLE_NAME.fullmatch(base_name):  # The same key, without substitutions.
        prefix, number, extension = match.groups()
        suffix = f"\1{extension}" if extension else ""
        return f"{prefix}0{len(number):03}{number}{suffix}", 0, base_name
    delimited_name = _EXTENSION.sub("\1", base_name).replace("/", "\2")
    return _NUMBER.sub(_format_sortable_number, delimited_name), 0, base_name


def build_rotated_key(base_name: str) -> NameSortKey:
    """Return a key that sorts rotations from oldest to newest, and the live file last."""
    rotation = parse_rotation(base_name)
    if rotation is None:
        return build_natural_key(base_name)
    age = 10**18 if rotation.shift is None else 1 + rotation.shift
    return build_natural_key(rotation.live_name)[0], -age, base_name


def find_counter_gap(earlier_name: str, later_name: str) -> range | None:
    """Return the counter values between two file names; `None` if they are not one series."""
    if _NUMBER.split(earlier_name) != _NUMBER.split(later_name) or _DATE.search(later_name):
        return None
    pairs = list(zip(_NUMBER.findall(earlier_name), _NUMBER.findall(later_name), strict=True))
    if not pairs or any(first != second for first, second in pairs[:-1]):
        return None
    first, second = map(int, pairs[-1])
    if _DECEMBER.fullmatch(pairs[-1][0]) and second == first + 89:
        return range(0)  # YYYYMM: January follows December.
    step = 1 if second >= first else -1
    return range(first + step, second, step)


def parse_sequence_number(base_name: str) -> int | None:
    """Return 6 for a patch named like `patch-0006.rdfp`; `None` for a date or any other name."""
    match = _SEQUENCE_NAME.fullmatch(base_name)
    if not match or _DATE.search(base_name) or _YEAR_OR_MONTH.fullmatch(match[1]):
        return None
    return int(match[1])


def _format_sortable_number(digits: re.Match[str]) -> str:
    number = digits[0].lstrip("0")
    return f"0{len(number):03}{number}"
