"""Spools a large, open transaction to disk, so that rejecting it requires little memory."""

from tempfile import TemporaryFile

from syncd.errors import DataError, Unavailable
from syncd.filesystem.temporary_files import discard_temporary_file
from syncd.formats.packed_rows import pack_blocks, unpack_block
from syncd.terms import Row


class RowSpool:
    """A temporary file of row batches. `location` names the transaction in errors."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._batch_sizes: list[int] = []
        self.row_count = 0
        try:
            self._file = TemporaryFile()  # noqa: SIM115 - closed by `close`
        except OSError as error:
            raise self._make_write_error(error) from None

    def write_rows(self, rows: list[Row]) -> None:
        """Append `rows`."""
        try:
            self._batch_sizes += map(self._file.write, pack_blocks(rows))
            self._file.flush()
        except OSError as error:
            raise self._make_write_error(error) from None
        self.row_count += len(rows)

    def read_rows(self) -> list[Row]:
        """Return all rows, in the order they were written."""
        self._file.seek(0)
        rows: list[Row] = []
        try:
            for size in self._batch_sizes:
                rows += unpack_block(self._file.read(size))
        except MemoryError:
            rows.clear()
            raise DataError(
                f"the transaction does not fit in memory: it has over {self.row_count:,} rows",
                code="transaction-out-of-memory",
                where=self._location,
                hint="Raise the process's memory limit, or split the transaction in the producer.",
            ) from None
        return rows

    def close(self) -> None:
        """Delete the file."""
        discard_temporary_file(self._file)

    def _make_write_error(self, error: OSError) -> Unavailable:
        return Unavailable(
            f"cannot write a large transaction to a temporary file: {error.strerror}",
            code="temporary-file-failed",
            where=self._location,
            hint="Free space in $TMPDIR, or set it to another directory.",
        )
