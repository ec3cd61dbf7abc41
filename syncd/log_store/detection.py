"""Recognises a log directory. Importing it loads no code that reads a log."""

import os

METADATA_FILE_NAME = "syncd-log.json"


def is_log_directory(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a directory that `PatchLog` can open."""
    return os.path.isfile(os.path.join(path, METADATA_FILE_NAME))
