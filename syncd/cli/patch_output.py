"""Writes patches to standard output."""

import sys

from syncd.changes.base import RDFChanges
from syncd.errors import UsageError


def create_patch_writer(syntax: str) -> RDFChanges:
    """Return a writer to standard output, in the "text" or "binary" `syntax`."""
    if syntax == "text":
        from syncd.formats.patch_text.writer import RDFChangesWriterText

        return RDFChangesWriterText(sys.stdout)
    if sys.stdout.isatty():
        raise UsageError(
            "--format binary cannot write to a terminal",
            code="invalid-usage",
            hint="Add > FILE.trp",
        )
    from syncd.formats.patch_thrift.writer import RDFChangesWriterBinary  # Slow to import.

    return RDFChangesWriterBinary(sys.stdout.buffer)
