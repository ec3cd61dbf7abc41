"""Copies a log while it is in use."""

import os
import shutil
from dataclasses import replace
from uuid import uuid4

from syncd.filesystem.atomic_write import replace_file_atomically, sync_directory
from syncd.log_store.compaction import lock_compaction
from syncd.log_store.latest_versions import get_latest_version_count, get_latest_versions_path
from syncd.log_store.metadata import write_metadata
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.reader import get_snapshot_path
from syncd.log_store.segments import get_segment_path, list_segments


def copy_log(log: PatchLog, directory: str, uri: str | None) -> None:
    """Create `directory` atomically, as a log with a new UUID and the patches of `log`."""
    parent = os.path.dirname(directory)
    temporary_directory = os.path.join(parent, f".copy-{uuid4().hex}")
    with lock_compaction(log):
        head, metadata = log.seal_segment(), log.metadata
        paths = [
            get_segment_path(log.directory, first_version)
            for first_version in list_segments(log.directory)
            if metadata.base.version < first_version <= head.version
        ]
        if metadata.snapshot:
            paths.append(get_snapshot_path(log.directory, metadata.base.version))
        if get_latest_version_count(metadata):
            paths.append(get_latest_versions_path(log.directory, metadata.base.version))
        os.mkdir(temporary_directory)
        try:
            for path in paths:
                target = os.path.join(temporary_directory, os.path.basename(path))
                with open(path, "rb") as original, replace_file_atomically(target) as output:
                    shutil.copyfileobj(original, output)
            open(get_segment_path(temporary_directory, head.version + 1), "xb").close()
            write_metadata(temporary_directory, replace(metadata, id=str(uuid4()), uri=uri))
            os.rename(temporary_directory, directory)
            sync_directory(parent)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
