"""The patch logs that syncd writes. docs/reference/log-format.md describes their files.

    with PatchLog.open_or_create(directory) as log:         # patch_log.py
        head = log.get_head()                               # Head(version, id, timestamp)
        cursor = log.get_state("cursor:NAME")               # The last value in any patch.
        patch = NewPatch(rows, prefixes, state={"cursor:NAME": text})   # patches.py
        log.append([patch], expected_version=head.version)  # Durable, or HeadConflictError.
        compact_log(log, version)                           # compaction.py

`LogReader` (reader.py) is the read-only base class of `PatchLog`: it finds versions by id or time,
and reads raw patches. `LogDirectorySource` (source.py) reads transactions, snapshot included.
`RDFChangesManagedOutput` (managed_output.py) writes Jena's rotating file logs instead.
"""
