"""Diagnoses input that is not UTF-8 text, from its first bytes."""

from syncd.terms import TermError

_COMPRESSION_SIGNATURES = {
    b"\x1f\x8b": ".gz",
    b"BZh": ".bz2",
    b"\xfd7zXZ": ".xz",
    b"(\xb5/\xfd": ".zst",
    b"PK\x03\x04": ".zip",
}


class WrongFormatError(TermError):
    """The input as a whole has another syntax or encoding than expected."""


def detect_compression(head: bytes) -> str | None:
    """Return the suffix, such as ".gz", of the compressed input that begins with `head`."""
    matches = (
        suffix for start, suffix in _COMPRESSION_SIGNATURES.items() if head.startswith(start)
    )
    return next(matches, None)


def diagnose_encoding(head: bytes, allow_utf16: bool = False) -> str | None:
    """Return why input that begins with `head` cannot be read as text, or `None`."""
    if suffix := detect_compression(head):
        return f"the input is compressed; decompress it, or end the file's name with {suffix}"
    if head.startswith(b"\0\0\0\0"):
        return (
            "the input has a run of NUL bytes, caused by a crash, or by "
            "logrotate's copytruncate if the writer does not open the file in append mode"
        )
    if not allow_utf16 and (b"\0" in head[:4] or head.startswith((b"\xff\xfe", b"\xfe\xff"))):
        return "the input is UTF-16 or binary; save it as UTF-8"
    return None


def diagnose_text(text: str, start: int) -> str | None:
    """Diagnose the line at index `start` of `text`, which was decoded with surrogateescape."""
    head = text[start : start + 8].partition("\n")[0]
    return diagnose_encoding(head.encode(errors="surrogateescape"))
