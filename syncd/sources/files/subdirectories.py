"""Finds patches and RDF documents in the subdirectories of a log, which are not read."""

import os
from collections.abc import Callable, Collection

from syncd.errors import SyncdError
from syncd.filesystem.compression import open_file, strip_compression_suffix, translate_read_errors
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.sources.files import filenames


def is_rocksdb_directory(file_names: Collection[str]) -> bool:
    """Return whether `file_names` are those of a RocksDB database, such as an embedded store."""
    return "CURRENT" in file_names and "IDENTITY" in file_names


def find_data_file(directory: str, is_excluded: Callable[[str], bool]) -> str | None:
    """Return the path of a patch or RDF document below `directory`, or `None`.

    Ignored names, RocksDB databases and paths for which `is_excluded` is true are not searched.
    """
    for parent, directory_names, file_names in os.walk(directory):
        if is_excluded(parent) or is_rocksdb_directory(file_names):
            directory_names.clear()
            continue
        directory_names[:] = sorted(
            name for name in directory_names if not filenames.get_ignore_reason(name)
        )
        for name in sorted(file_names):
            path = os.path.join(parent, name)
            if not (filenames.get_ignore_reason(name) or is_excluded(path)) and _has_data(path):
                return path
    return None


def _has_data(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    base_name = strip_compression_suffix(path)
    # A state directory holds JSON files, which are not JSON-LD.
    if base_name.endswith(".trp") or (is_rdf_document(path) and not base_name.endswith(".json")):
        return True
    try:
        with open_file(path) as stream, translate_read_errors(path):
            return filenames.has_patch_row(stream.read(4096))
    except SyncdError:
        return not filenames.needs_content_check(base_name)
