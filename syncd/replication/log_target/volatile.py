"""`VolatileStorage`: keeps a pipeline's state in memory, for a dry run or a run with no cursor."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO

from syncd.formats.transactions import Transaction
from syncd.log_store.patches import (
    Head,
    NewPatch,
    format_timestamp_header,
    write_extra_headers,
    write_transaction,
)
from syncd.replication.log_target.storage import LogState, PatchBuilder, PatchStorage


class VolatileStorage:
    """Implements `PatchStorage` over `inner`, which receives patches without state headers.

    With `print_patch`, that function receives them instead. With `loads_state`, the state begins
    as that of `inner`.
    """

    def __init__(
        self, inner: PatchStorage, print_patch: Callable[[str], None] | None, loads_state: bool
    ) -> None:
        self.name = inner.name
        self.state = LogState()
        self._inner = inner
        self._print_patch = print_patch
        self._loads_state = loads_state

    def exists(self) -> bool:
        """Return whether `inner` exists."""
        return self._inner.exists()

    def create_log(self) -> None:
        """Create `inner`, except in a dry run."""
        if not self._print_patch:
            self._inner.create_log()

    def refresh_state(self) -> None:
        """Load the state of `inner`, once."""
        if self._loads_state and self.state is not self._inner.state:
            self._inner.refresh_state()
            self.state = self._inner.state

    def may_have_lost_cursors(self) -> bool:
        """Delegate to `inner`, if its state is used."""
        return self._loads_state and self._inner.may_have_lost_cursors()

    def check_complete(self) -> None:
        """Delegate to `inner`."""
        self._inner.check_complete()

    def check_writable(self) -> None:
        """Delegate to `inner`."""
        self._inner.check_writable()

    def contains_patch(self, patch_id: str) -> bool:
        """Return false, because a patch without a cursor gets a new id."""
        return False

    def append_patches(self, build_patches: PatchBuilder) -> bool:
        """Append or print the patches, and apply their state in memory."""
        patches = build_patches(Head())
        stateless_patches = [
            replace(patch, state={}, id=None)
            for patch in patches
            if patch.rows or patch.prefixes or patch.headers
        ]
        if self._print_patch:
            for patch in stateless_patches:
                self._print_patch(_format_patch(patch))
        elif stateless_patches and not self._inner.append_patches(lambda head: stateless_patches):
            return False
        for patch in patches:
            self.state.apply_patch(patch)
        return bool(patches)

    def read_transactions(self) -> Iterator[Transaction]:
        """Yield the transactions of `inner`."""
        return self._inner.read_transactions()

    def close(self) -> None:
        """Close `inner`."""
        self._inner.close()


def _format_patch(patch: NewPatch) -> str:
    output = BytesIO()
    if patch.timestamp:
        output.write(format_timestamp_header(patch.timestamp).encode())
    write_extra_headers(output, patch)
    write_transaction(output, patch.rows, patch.prefixes)
    return output.getvalue().decode().removesuffix("\n")
