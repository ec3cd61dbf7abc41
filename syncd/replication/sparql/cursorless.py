"""Includes runs that store no cursor in the blank node collision check between pipelines."""

from syncd.replication.cursor import MemoryCursor, StoreCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.target import CursorUpdate
from syncd.stores.base import Store
from syncd.stores.update_templates import UpdatePayload, UpdateTemplate


def get_claim_name(skolem_base: str) -> str:
    """Return the pipeline name under which all runs without a cursor claim `skolem_base`."""
    return f"standard input or --no-cursor, {skolem_base}"


class ClaimingMemoryCursor(MemoryCursor):
    """Stores no position, but stores its claim on `skolem_base` before the first blank node.

    The claim is a cursor record at the start of a log, so other pipelines need no second query.
    """

    def __init__(self, store: Store, name: str, state_graph: str, skolem_base: str) -> None:
        super().__init__()
        self._name = name
        self._claim_cursor = StoreCursor(store, get_claim_name(skolem_base), state_graph)
        self._is_claimed = False

    def prepare_request(
        self, update: CursorUpdate, payload: UpdatePayload, template: UpdateTemplate
    ) -> str:
        """Store the claim if `update` makes one, and return the request for `payload`."""
        if "claimed" in update.new.blank_nodes and not self._is_claimed:
            self._claim_cursor.create_record(
                CursorRecord(0, None, update.new.settings, ("claimed",))
            )
            self._is_claimed = True
        return super().prepare_request(update, payload, template)

    def read_other_pipelines(self) -> list[tuple[str, CursorRecord]]:
        """Return the records in the store, except the claim and this pipeline's."""
        records = self._claim_cursor.read_other_pipelines()
        return [(name, record) for name, record in records if name != self._name]
