"""Transaction boundaries for `RDFChanges` sinks."""

from syncd.changes.base import RDFChanges
from syncd.errors import DataError
from syncd.terms import Row


class TransactionTracker(RDFChanges):
    """Tracks whether a transaction is open.

    Changes outside `txn_begin` form an implicit transaction, which ends at the next header, begin,
    commit or finish.
    """

    def __init__(self) -> None:
        self._begun = False
        self._changed = False
        """A subclass sets this at each change."""

    def on_header(self, field: str, value: str) -> None:
        """End any implicit transaction, at the header."""
        self._end_implicit_transaction()

    def txn_begin(self) -> None:
        """End any implicit transaction, and begin an explicit one."""
        self._end_implicit_transaction()
        self._begun = True

    def txn_commit(self) -> None:
        """Mark the transaction as ended."""
        self._begun = self._changed = False

    def txn_abort(self) -> None:
        """Mark the transaction as ended."""
        self._begun = self._changed = False

    def finish(self) -> None:
        """End any implicit transaction, at the finish event."""
        self._end_implicit_transaction()

    def _end_implicit_transaction(self) -> None:
        if self._changed and not self._begun:
            self._changed = False
            self._commit_implicit_transaction()

    def _commit_implicit_transaction(self) -> None:
        pass


class Transactional(TransactionTracker):
    """Commits or rolls back at the end of each transaction, implicit ones included.

    A transaction that is still open at `txn_begin` or `finish` is aborted, with a `DataError`.
    """

    def txn_begin(self) -> None:
        """Begin a transaction, or raise `DataError` if one is open."""
        self._reject_open_transaction("txn_begin was called inside an open transaction")
        super().txn_begin()

    def txn_commit(self) -> None:
        """End the transaction, and call `_commit_transaction`."""
        super().txn_commit()
        self._commit_transaction()

    def txn_abort(self) -> None:
        """End the transaction, and call `_roll_back_transaction`."""
        super().txn_abort()
        self._roll_back_transaction()

    def finish(self) -> None:
        """Commit any implicit transaction, or raise `DataError` if an explicit one is open."""
        self._reject_open_transaction("the changes ended inside a transaction")
        super().finish()

    def _commit_implicit_transaction(self) -> None:
        self.txn_commit()

    def _commit_transaction(self) -> None:
        raise NotImplementedError

    def _roll_back_transaction(self) -> None:
        raise NotImplementedError

    def _reject_open_transaction(self, cause: str) -> None:
        if self._begun:
            self.txn_abort()
            raise DataError(
                f"{cause}, whose rows were discarded",
                code="transaction-not-ended",
                hint="End each transaction with txn_commit or txn_abort.",
            )


class TransactionalChanges(Transactional):
    """Buffers each transaction's rows and passes them to `on_commit`."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Row] = []

    def on_commit(self, rows: list[Row]) -> None:
        """Receive a committed transaction's rows, in order. The receiver owns the list."""

    def on_rows(self, rows: list[Row]) -> None:
        """Buffer `rows` until the transaction ends."""
        self._rows += rows
        self._changed = bool(self._rows)

    def _commit_transaction(self) -> None:
        rows, self._rows = self._rows, []
        self.on_commit(rows)

    def _roll_back_transaction(self) -> None:
        self._rows = []
