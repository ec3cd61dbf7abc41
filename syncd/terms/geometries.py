"""Normalises WKT, which Virtuoso stores as coordinates."""

import re

WKT_SUFFIX = "^^<http://www.opengis.net/ont/geosparql#wktLiteral>"
GEOMETRY_SUFFIXES = (WKT_SUFFIX, "^^<http://www.openlinksw.com/schemas/virtrdf#Geometry>")

_CRS84 = "<http://www.opengis.net/def/crs/OGC/1.3/CRS84>"
_TOKEN = re.compile(r"[A-Za-z]+|[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|\S", re.ASCII)
_STYLES = [
    f"wkt {letter_case} {spacing}"
    for letter_case in ("upper", "title")
    for spacing in ("compact", "comma", "both", "parenthesis")
]


def normalize_geometry(lexical: str, significant_digits: int | None = None) -> str:
    """Return WKT in upper case, with no optional space and each number in its shortest form."""
    parts = []
    for token in _TOKEN.findall(lexical.strip().removeprefix(_CRS84)):
        if token.isalpha():
            parts.append(token.upper())
        elif token[-1].isdigit() and token.isascii():
            number = float(token)
            number = float(f"{number:.{significant_digits}g}") if significant_digits else number
            separator = " " if parts and parts[-1][-1].isdigit() else ""
            parts.append(separator + repr(number).removesuffix(".0"))
        else:
            parts.append(token)
    return "".join(parts)


def format_geometry(normalized: str, style: str) -> str:
    """Return normalised WKT in `style`."""
    _, letter_case, spacing = style.split(" ")
    lexical = normalized.title() if letter_case == "title" else normalized
    if spacing in ("comma", "both"):
        lexical = lexical.replace(",", ", ")
    return lexical.replace("(", " (", 1) if spacing in ("parenthesis", "both") else lexical


def detect_geometry_style(lexical: str, normalized: str) -> str | None:
    """Return the first style that turns `normalized` into `lexical`."""
    return next((style for style in _STYLES if format_geometry(normalized, style) == lexical), None)
