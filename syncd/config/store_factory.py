"""Opens the store that a target's settings specify."""

from syncd.config.location_settings import TargetSettings
from syncd.errors import UsageError
from syncd.http.options import is_url
from syncd.stores.base import Store
from syncd.stores.registry import open_store


def open_target(target: TargetSettings, create: bool = False) -> Store:
    """Open the store that `target` describes; `create` allows a new embedded store."""
    if target.is_patch_log:
        raise UsageError(
            "this command requires a SPARQL store, but the target is a patch log",
            code="sparql-target-required",
            where=target.redacted_location,
            hint="Replicate the log into a store, and run the command on that store.",
        )
    return open_store(
        target.location,
        target.build_connection_options() if is_url(target.location) else None,
        query_url=target.query_url,
        dialect=target.dialect,
        create=create,
    )
