"""Decodes the blank node labels that Jena's N-Quads and N-Triples writers produce."""

import re

_ENCODED = re.compile(r"B(?:[A-WYZa-z0-9]++|X(?:X|[0-9A-F]{2}))++")
# A character above U+00FF takes two escapes. Only where the first could not stand alone, being
# a control character, a letter or a digit, are they distinguishable from two characters.
_HIGH_BYTE = "[0189][0-9A-F]|7F|3[0-9]|[46][1-9A-F]|[57][0-9A]"
_ESCAPE = re.compile(
    rf"XX|X(D[89AB]X..XD[C-F]X..|(?:{_HIGH_BYTE})X[0-9A-F]{{2}}|[0-9A-F]{{2}})",
)


def decode_label(label: str) -> str | None:
    """Decode `label` (`BabX2D12` is `ab-12`), or return `None` if it is not Jena's encoding."""
    return _ESCAPE.sub(_decode_escape, label[1:]) if _ENCODED.fullmatch(label) else None


def _decode_escape(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "X"
    return bytes.fromhex(escape[1].replace("X", "").zfill(4)).decode("utf-16-be", "replace")
