"""Replicate RDF data into SPARQL stores. docs/reference/library.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING

from syncd.changes.base import PatchTxnAbort, RDFChanges, RDFChangesBase, RDFChangesNoOp
from syncd.changes.wrapper import RDFChangesWrapper
from syncd.errors import (
    ConfigError,
    DataError,
    OutcomeUnknown,
    Refused,
    SyncdError,
    TryLater,
    Unavailable,
    UsageError,
    Waiting,
)
from syncd.terms import TermError
from syncd.version import __version__ as __version__

if TYPE_CHECKING:
    from syncd.api.replicator import Replicator
    from syncd.api.results import (
        CheckResult,
        ResetResult,
        SeekResult,
        SkipResult,
        SyncResult,
        VerifyResult,
    )
    from syncd.changes.collector import RDFChangesCollector
    from syncd.changes.counter import PatchSummary, RDFChangesCounter, RDFChangesLogSummary
    from syncd.changes.debug_log import RDFChangesLog
    from syncd.changes.fan_out import RDFChangesN
    from syncd.changes.rdflib_apply import RDFChangesApply, RDFChangesApplyGraph
    from syncd.changes.rdflib_recorder import record
    from syncd.changes.wrappers import (
        RDFChangesExternalTxn,
        RDFChangesOnStartFinish,
        RDFChangesSuppressEmpty,
    )
    from syncd.formats.patch_text.writer import RDFChangesWriterText
    from syncd.formats.patch_thrift.writer import RDFChangesWriterBinary
    from syncd.formats.sparql_update import RDFChangesWriteUpdate
    from syncd.log_store.managed_output import RDFChangesManagedOutput
    from syncd.operations.create_patch import DiffResult, diff_datasets
    from syncd.operations.status import Status
    from syncd.replication.sparql_sink import RDFChangesSparql
    from syncd.sources.patch_file import read_patch
    from syncd.terms.nodes import DirectionalLiteral, ExactLiteral, TripleTerm
    from syncd.transforms.graph_mapping import RDFChangesGraphs
    from syncd.transforms.versioning import VersionObjectCreator

__all__ = [
    "CheckResult",
    "ConfigError",
    "DataError",
    "DiffResult",
    "DirectionalLiteral",
    "ExactLiteral",
    "OutcomeUnknown",
    "PatchSummary",
    "PatchTxnAbort",
    "RDFChanges",
    "RDFChangesApply",
    "RDFChangesApplyGraph",
    "RDFChangesBase",
    "RDFChangesCollector",
    "RDFChangesCounter",
    "RDFChangesExternalTxn",
    "RDFChangesGraphs",
    "RDFChangesLog",
    "RDFChangesLogSummary",
    "RDFChangesManagedOutput",
    "RDFChangesN",
    "RDFChangesNoOp",
    "RDFChangesOnStartFinish",
    "RDFChangesSparql",
    "RDFChangesSuppressEmpty",
    "RDFChangesWrapper",
    "RDFChangesWriteUpdate",
    "RDFChangesWriterBinary",
    "RDFChangesWriterText",
    "Refused",
    "Replicator",
    "ResetResult",
    "SeekResult",
    "SkipResult",
    "Status",
    "SyncResult",
    "SyncdError",
    "TermError",
    "TripleTerm",
    "TryLater",
    "Unavailable",
    "UsageError",
    "VerifyResult",
    "VersionObjectCreator",
    "Waiting",
    "diff_datasets",
    "read_patch",
    "record",
]

# These names are imported on first use: rdflib, Thrift and settings are slow to import.
_LAZY_MODULES = {
    "CheckResult": "api.results",
    "DiffResult": "operations.create_patch",
    "DirectionalLiteral": "terms.nodes",
    "ExactLiteral": "terms.nodes",
    "PatchSummary": "changes.counter",
    "RDFChangesApply": "changes.rdflib_apply",
    "RDFChangesApplyGraph": "changes.rdflib_apply",
    "RDFChangesCollector": "changes.collector",
    "RDFChangesCounter": "changes.counter",
    "RDFChangesExternalTxn": "changes.wrappers",
    "RDFChangesGraphs": "transforms.graph_mapping",
    "RDFChangesLog": "changes.debug_log",
    "RDFChangesLogSummary": "changes.counter",
    "RDFChangesManagedOutput": "log_store.managed_output",
    "RDFChangesN": "changes.fan_out",
    "RDFChangesOnStartFinish": "changes.wrappers",
    "RDFChangesSparql": "replication.sparql_sink",
    "RDFChangesSuppressEmpty": "changes.wrappers",
    "RDFChangesWriteUpdate": "formats.sparql_update",
    "RDFChangesWriterBinary": "formats.patch_thrift.writer",
    "RDFChangesWriterText": "formats.patch_text.writer",
    "Replicator": "api.replicator",
    "ResetResult": "api.results",
    "SeekResult": "api.results",
    "SkipResult": "api.results",
    "Status": "operations.status",
    "SyncResult": "api.results",
    "TripleTerm": "terms.nodes",
    "VerifyResult": "api.results",
    "VersionObjectCreator": "transforms.versioning",
    "diff_datasets": "operations.create_patch",
    "read_patch": "sources.patch_file",
    "record": "changes.rdflib_recorder",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'syncd' has no attribute {name!r}")
    return getattr(import_module(f"syncd.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_MODULES]
