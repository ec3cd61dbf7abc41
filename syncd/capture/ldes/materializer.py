"""`Materializer`: turns members, in any order, into the rows of the relay log."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import repeat
from typing import Any

from syncd import event_log
from syncd.capture.base import Capture
from syncd.capture.ldes.index import StreamIndex
from syncd.capture.ldes.members import Member, MemberReader
from syncd.capture.ldes.ordering import compute_tie_breaker
from syncd.capture.ldes.page_reader import Page
from syncd.filesystem.external_sort import split_batches

_MEMBER_BATCH_SIZE = 200


class Materializer:
    """Applies each member once. In mode state, an entity's latest version replaces the others.

    A quad belongs to the entity that is its subject, if that entity's version states it, and to
    each other entity that `shared_quads` lists for it. It is deleted when it has no owner left.
    """

    def __init__(self, index: StreamIndex, reader: MemberReader, is_state_mode: bool) -> None:
        self._index = index
        self._reader = reader
        self._is_state_mode = is_state_mode
        self.member_count = 0
        """The number of new members."""

    def add_members(self, page: Page, iris: list[str]) -> Iterator[Capture]:
        """Apply the new members among `iris`, and hold back those of a transaction."""
        index = self._index
        for batch in split_batches(iris, _MEMBER_BATCH_SIZE):
            known = {
                iri for (iri,) in index.query_keys("SELECT iri FROM members WHERE iri IN", batch)
            }
            members = [self._reader.read_member(page, iri) for iri in batch if iri not in known]
            self.member_count += len(members)
            index.write("add_member", [member[:1] for member in members])
            pending = [member for member in members if member.transaction]
            index.write("add_pending_member", pending)
            finalized = [(member.transaction,) for member in pending if member.is_finalizer]
            index.write("finalize_transaction", finalized)
            self._apply_members([member for member in members if not member.transaction])
            yield from index.commit_if_full()

    def list_finalized_transactions(self) -> list[str]:
        """Return the transactions that are held back, and whose last member has been read."""
        rows = self._index.query(
            "SELECT id FROM pending_members WHERE id IN finalized_transactions "
            "GROUP BY id ORDER BY min(rowid)"
        )
        return [transaction for (transaction,) in rows]

    def apply_transactions(self, transactions: Iterable[str]) -> Iterator[Capture]:
        """Apply each of `transactions` within one patch."""
        for transaction in transactions:
            rows = self._index.query("SELECT * FROM pending_members WHERE id = ?", transaction)
            self._apply_members([Member(*row) for row in rows])
            self._index.write("remove_pending_members", [(transaction,)])
            yield from self._index.commit_if_full()

    def _apply_members(self, members: list[Member]) -> None:
        if self._is_state_mode:
            self._replace_versions(members)
        else:
            self._add_rows("A", [member.quads for member in members if member.quads])

    def _replace_versions(self, members: list[Member]) -> None:
        index = self._index
        stored = {
            entity: Member(iri, entity, order, quads, "", is_finalizer)
            for entity, iri, order, is_finalizer, quads in index.query_keys(
                "SELECT * FROM entities WHERE iri IN", [member.entity for member in members]
            )
        }
        latest: dict[str, Member] = {}
        for member in members:
            current = latest.get(member.entity) or stored.get(member.entity)
            if not current or self._is_later(member, current):
                latest[member.entity] = member
        added: list[str] = []
        removed: list[str] = []
        added_shares: list[Any] = []
        removed_shares: list[Any] = []
        for entity, member in latest.items():
            new_quads = _split_quads(member.quads)
            if entity in stored:
                old_quads = _split_quads(stored[entity].quads)
                old_set, new_set = set(old_quads), set(new_quads)
                dropped_quads = [quad for quad in old_quads if quad not in new_set]
                new_quads = [quad for quad in new_quads if quad not in old_set]
                removed += dropped_quads
                removed_shares += _list_shares(dropped_quads, entity)
            added += new_quads
            added_shares += _list_shares(new_quads, entity)
        index.write(
            "set_entity",
            [(m.entity, m.iri, m.order, m.is_finalizer, m.quads) for m in latest.values()],
        )
        index.write("remove_shared_quad", removed_shares)
        index.write("add_shared_quad", added_shares)
        self._add_rows("D", self._select_unowned_quads(removed) if removed else [])
        self._add_rows("A", added)

    def _is_later(self, member: Member, current: Member) -> bool:
        keys = [
            (self._reader.parse_order(m.order), bool(m.is_finalizer)) for m in (member, current)
        ]
        if keys[0] != keys[1]:
            return keys[0] > keys[1]
        if member.quads != current.quads:
            event_log.warning("ldes_order_ambiguous", member=member.iri, other_member=current.iri)
        return compute_tie_breaker(member.iri) > compute_tie_breaker(current.iri)

    def _select_unowned_quads(self, quads: list[str]) -> list[str]:
        index, quads_by_hash = self._index, {_hash_quad(quad): quad for quad in quads}
        shared_query = "SELECT DISTINCT hash FROM shared_quads WHERE hash IN"
        for (quad_hash,) in index.query_keys(shared_query, list(quads_by_hash)):
            del quads_by_hash[quad_hash]
        subjects = list({quad.partition("\t")[0] for quad in quads_by_hash.values()})
        unowned = dict.fromkeys(quads_by_hash.values())
        for (text,) in index.query_keys("SELECT quads FROM entities WHERE iri IN", subjects):
            for quad in _split_quads(text):
                unowned.pop(quad, None)
        return list(unowned)

    def _add_rows(self, operation: str, quad_texts: list[str]) -> None:
        if quad_texts:
            terms = iter("\t".join(quad_texts).replace("\n", "\t").split("\t"))
            rows = zip(repeat(operation), terms, terms, terms, terms, strict=False)
            self._index.add_rows(rows)


def _split_quads(text: str) -> list[str]:
    return text.split("\n") if text else []


def _hash_quad(quad: str) -> str:
    return blake2b(quad.encode(), digest_size=16).hexdigest()


def _list_shares(quads: list[str], entity: str) -> list[tuple[str, str]]:
    """Blank nodes are scoped to their entity, so no other entity can state a quad about one."""
    own_prefixes = (entity, "<_:")
    return [(_hash_quad(quad), entity) for quad in quads if not quad.startswith(own_prefixes)]
