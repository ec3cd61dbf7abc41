"""Creates state directories, and migrates those of 0.1.0, whose names ignored the URL's query."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from syncd.errors import ConfigError

_MARKER_FILE_NAME = ".exclusive"
"""Marks a directory that belongs to one pipeline, unlike those that 0.1.0 created."""
_UNCONFIRMED_FILE_NAME = ".unconfirmed"
"""Marks a copy until the target's cursor shows whether the state is this pipeline's."""
_CLOCK_FILE_NAME = "clock.sqlite"
_DAEMON_FILE_NAMES = ("run.lock", "run.json")


def create_state_directory(directory: Path) -> None:
    """Create `directory` with mode 700 unless it exists, and exclude it from migration."""
    with suppress(FileExistsError):
        directory.mkdir(parents=True, mode=0o700)
        (directory / _MARKER_FILE_NAME).touch()


def build_unwritable_error(directory: Path, error: OSError) -> ConfigError:
    """Return the error for a failed write to the state directory `directory`."""
    return ConfigError(
        f"cannot write to the state directory: {error.strerror}",
        code="directory-not-writable",
        where=str(directory),
        hint="Set state-dir to a directory that this user can write.",
    )


def needs_migration(old_directory: Path, new_directory: Path) -> bool:
    """Return whether `old_directory` is from 0.1.0 and has not been copied to `new_directory`."""
    return (
        os.path.exists(old_directory)
        and not os.path.exists(new_directory)
        and not os.path.exists(old_directory / _MARKER_FILE_NAME)
    )


def migrate_state_directory(old_directory: Path, new_directory: Path) -> None:
    """Copy `old_directory` to `new_directory` once.

    Several pipelines may have shared `old_directory`, so it is not moved. It stays in use while
    the copy fails, as for a user who may only read it.
    """
    if needs_migration(old_directory, new_directory):
        with suppress(OSError), TemporaryDirectory(dir=new_directory.parent, prefix=".") as parent:
            copy = shutil.copytree(old_directory, Path(parent, "state"))
            (copy / _UNCONFIRMED_FILE_NAME).touch()
            copy.rename(new_directory)


def is_unconfirmed_copy(directory: Path) -> bool:
    """Return whether `directory` is a copy that may hold the state of another pipeline."""
    return os.path.exists(directory / _UNCONFIRMED_FILE_NAME)


def confirm_copy(directory: Path) -> None:
    """Mark the copy `directory` as belonging to its pipeline."""
    (directory / _MARKER_FILE_NAME).touch()
    (directory / _UNCONFIRMED_FILE_NAME).unlink(missing_ok=True)


def delete_copied_state(directory: Path, retains_clock: bool) -> None:
    """Delete the files in the copy `directory`, except those that a daemon may have open."""
    retained_names = {_UNCONFIRMED_FILE_NAME, *_DAEMON_FILE_NAMES}
    for path in directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not (
            path.name in retained_names
            or (retains_clock and path.name.startswith(_CLOCK_FILE_NAME))
        ):
            path.unlink(missing_ok=True)
