"""Caches the cursor's position in the state directory, for `status` during a store outage."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from syncd.state.directory_migration import create_state_directory

_FILE_NAME = "position.json"


def read_last_position(directory: Path) -> str | None:
    """Return the cached position's display name, or `None` if there is none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        display_name: str | None = json.loads((directory / _FILE_NAME).read_bytes())["position"]
        return display_name
    return None


def write_last_position(directory: Path, display_name: str | None) -> None:
    """Cache `display_name`; `None` means no cursor. Write errors are ignored."""
    if display_name != read_last_position(directory):
        with suppress(OSError):
            create_state_directory(directory)
            temporary = directory / f".position-{threading.get_native_id()}"
            temporary.write_text(json.dumps({"position": display_name}))
            temporary.replace(directory / _FILE_NAME)
