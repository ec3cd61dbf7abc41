"""Prevents `sudo syncd …` from creating files that the service's user cannot write."""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from syncd import event_log
from syncd.config.state_paths import resolve_state_root
from syncd.http.options import is_url
from syncd.log_store.detection import METADATA_FILE_NAME

SERVICE_STATE = Path("/var/lib/syncd")


def drop_privileges(
    state_dir: str | None, target_locations: list[str], uses_system_config: bool
) -> None:
    """As root, switch permanently to the owner of the state directory or of a target directory.

    The system configuration, and a store under SERVICE_STATE, imply that state directory.
    """
    stores = [Path(location).absolute() for location in target_locations if not is_url(location)]
    is_service = uses_system_config or any(store.is_relative_to(SERVICE_STATE) for store in stores)
    if is_service and SERVICE_STATE.is_dir():
        os.environ.setdefault("STATE_DIRECTORY", str(SERVICE_STATE))
    if os.geteuid() != 0:
        return
    marker_files = (store / name for store in stores for name in ("CURRENT", METADATA_FILE_NAME))
    paths = [resolve_state_root(state_dir), *marker_files]
    if owner := next(_find_owners(paths), None):
        os.initgroups(owner.pw_name, owner.pw_gid)
        os.setgid(owner.pw_gid)
        os.setuid(owner.pw_uid)
        os.environ["HOME"] = owner.pw_dir
        event_log.info("user_switched", user=owner.pw_name)


def _find_owners(paths: list[Path]) -> Iterator[pwd.struct_passwd]:
    for path in paths:
        # A uid without an account, as on a container's volume, runs no service.
        with suppress(OSError, KeyError):
            if uid := path.stat().st_uid:
                yield pwd.getpwuid(uid)
