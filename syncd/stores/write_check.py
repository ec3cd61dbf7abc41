"""Tests whether a store can be written safely, and leaves it unchanged."""

import os
from pathlib import Path

from syncd.errors import ConfigError, Refused
from syncd.stores.base import Store
from syncd.stores.experiments import Experiments, ProbeNotStoredError


def run_experiments(store: Store, state_graph: str, pipeline_name: str, native: bool) -> bool:
    """Raise unless `store` is writable and rejects a stale guard.

    Return whether its default graph is the union. `native` selects native blank nodes.
    """
    if store.is_exclusive:
        check_directory_writable(Path(store.name))
        return False
    dialect = store.dialect
    template = (dialect.native_template if native else None) or dialect.template
    try:
        experiments = Experiments(store, template, state_graph, pipeline_name)
        experiments.verify_stale_guard()
        return dialect.may_have_union_default_graph and experiments.detect_union_default_graph()
    except Refused as refusal:
        hint = "It rejects a single probe triple; check the URL, and that it has named graphs."
        raise ConfigError(
            refusal.what, code="all-updates-rejected", where=store.name, hint=hint
        ) from None
    except ProbeNotStoredError:
        raise ConfigError(
            "the store reported success, but a query does not return the update",
            code="write-not-visible",
            where=store.name,
            hint="Check that queries and updates reach the same dataset; see query-url.",
        ) from None


def check_directory_writable(path: Path) -> None:
    """Raise unless this user can write in `path` or create it."""
    existing_path = next(filter(os.path.lexists, (path, *path.parents)))
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK | os.X_OK)):
        hint = "Specify a directory that this user can write."
        raise ConfigError(
            f"the directory {existing_path} is not writable",
            code="directory-not-writable",
            where=str(path),
            hint=hint,
        )
