"""Compacts a log by age, for `retention` and `syncd log compact`."""

from datetime import timedelta

from syncd.log_store.compaction import CompactionResult, compact_log, find_expired_version
from syncd.log_store.patch_log import PatchLog
from syncd.server.ldes.pages import align_compaction


def apply_retention(log: PatchLog, retention: timedelta) -> CompactionResult:
    """Fold the patches that are older than `retention`, without dividing a page of the feed."""
    return compact_log(log, align_compaction(log, find_expired_version(log, retention)))
