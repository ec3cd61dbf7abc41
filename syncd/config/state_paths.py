"""Names the state directory of each cursor."""

import os
from hashlib import blake2b
from pathlib import Path
from urllib.parse import quote

from syncd.config.location_settings import TargetSettings


def resolve_state_root(state_dir: str | None) -> Path:
    """Return `state_dir` as an absolute path or, if it is `None`, the environment's default."""
    directory = state_dir or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(directory or os.path.join(state_home, "syncd")).absolute()


def compute_identity_hash(
    name: str, target_identity: str, state_graph: str, digest_size: int
) -> str:
    """Return a hexadecimal hash that identifies the cursor `name` in the target store."""
    identity = f"{name} {target_identity} {state_graph}".encode(errors="surrogateescape")
    return blake2b(identity, digest_size=digest_size).hexdigest()


def build_state_paths(
    root: Path, name: str, target: TargetSettings, state_graph: str
) -> tuple[Path, Path]:
    """Return the cursor's path that ignores the query string of `target`, and its current path."""
    prefix = quote(name, safe="", errors="surrogateescape")[:100]

    def build_path(include_query: bool) -> Path:
        suffix = compute_identity_hash(name, target.get_identity(include_query), state_graph, 4)
        return root / f"{prefix}-{suffix}"

    return build_path(False), build_path(True)
