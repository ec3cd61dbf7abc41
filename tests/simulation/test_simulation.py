import logging

import pytest

from syncd.formats.sparql_update import NetChanges, build_data_operations, format_quads
from syncd.replication import batch_reader, consistency_checks
from syncd.replication.cursor import StoreCursor
from syncd.replication.cursor_record import CursorRecord
from syncd.replication.pipeline import Pipeline
from syncd.replication.provenance.times import TransactionTimes
from syncd.replication.sparql.committer import Committer
from syncd.replication.target import CommitOutcome, CommitResult
from syncd.stores import dialects
from syncd.stores.update_templates import ConditionalUpdate
from tests.simulation.stores import ModelStore
from tests.simulation.world import run_simulation

read, write, apply = StoreCursor.read_records, StoreCursor.prepare_request, ModelStore.apply_writes


@pytest.fixture(autouse=True)
def silence_logger():
    logging.getLogger("syncd").setLevel(logging.CRITICAL)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_guarantee_holds_under_faults(first):
    faults = {fault for seed in range(first, first + 50) for fault in run_simulation(seed)}
    assert len(faults) == 15, "each kind of fault must have been injected"


def test_seed_is_deterministic():
    assert [run_simulation(seed) for seed in range(6)] == [
        run_simulation(seed) for seed in range(6)
    ]


def read_only_one_record(patch):
    patch(StoreCursor, "read_records", lambda self: read(self)[-1:])


def send_data_with_first_record(patch):
    def read_or_return_placeholder(self):
        return read(self) or [NO_RECORD] * (not self._store.dialect.rolls_back)

    def prepare_first_request(self, request, payload, template):
        if request.guard is NO_RECORD:
            template = template._replace(build_guarded=build_ordered_template("first", "payload"))
        return write(self, request, payload, template)

    patch(StoreCursor, "read_records", read_or_return_placeholder)
    patch(StoreCursor, "prepare_request", prepare_first_request)
    patch(ModelStore, "has_stored_records", lambda self, records: True)


def ignore_epochs(patch):
    patch(consistency_checks, "check_single_epoch", lambda records, target_name: None)


def build_from_highest_record(patch):
    patch(StoreCursor, "read_records", lambda self: read(self)[::-1])


def omit_guard(patch):
    patch_template(patch, build_ordered_template("first", "payload", "last"))


def insert_record_last(patch):
    patch_template(patch, build_ordered_template("guard", "payload", "first", "last"))


def delete_record_first(patch):
    patch_template(patch, build_ordered_template("guard", "first", "last", "payload"))


def delete_records_beyond_batch(patch):
    build_update = Pipeline._build_update

    def supersede_all(self, batch, records):
        return build_update(self, batch, records)._replace(superseded=records)

    patch(Pipeline, "_build_update", supersede_all)


def delete_records_by_wildcard(patch):
    def apply_wildcard(self, writes):
        before = {quad for quad in self.quads if quad[2] in self.list_records()}
        apply(self, writes)
        if any(verb == "DELETE" and quads[-1][1] == "<urn:syncd:cursor>" for verb, quads in writes):
            self.quads -= before

    patch(ModelStore, "apply_writes", apply_wildcard)


def skip_commit_confirmation(patch):
    def confirm_without_reading(self, update, has_data, response):
        if not response.wait_for_success():
            raise response.error
        return CommitResult(CommitOutcome.APPLIED, [update.new])

    patch(Committer, "_confirm_update", confirm_without_reading)


def chain_without_epoch_filter(patch):
    patch(ConditionalUpdate, "format_guard", lambda self: format_quads([self.guard]))


def report_unconfirmed_chain(patch):
    patch(Pipeline, "_count_applied_batches", lambda self: max(len(self._sent_batches) - 1, 0))


def reuse_stale_batch(patch):
    patch(batch_reader, "get_position_key", lambda position: "")


def skip_recording_timestamps(patch):
    patch(TransactionTimes, "record_pending_times", lambda self, write_notes: True)


NO_RECORD = CursorRecord(0, None, {}, token="none")


def build_ordered_template(*names):
    def build_guarded(commit):
        parts = {
            "guard": dialects.DIALECTS["virtuoso"].template.build_guarded(commit).split(" ;\n")[:1],
            "first": build_data_operations(NetChanges([], commit.new_records)),
            "payload": filter(None, commit.payload),
            "last": build_data_operations(NetChanges(commit.old_records, [])),
        }
        return " ;\n".join(operation for name in names for operation in parts[name])

    return build_guarded


def patch_template(patch, build_guarded):
    """Use `build_guarded` for Virtuoso, where operation order matters: it has no rollback."""

    def prepare_reordered_request(self, request, payload, template):
        if template is dialects.DIALECTS["virtuoso"].template:
            template = template._replace(build_guarded=build_guarded)
        return write(self, request, payload, template)

    patch(StoreCursor, "prepare_request", prepare_reordered_request)


@pytest.mark.slow
@pytest.mark.parametrize(
    "weaken_protocol",
    [
        read_only_one_record,
        send_data_with_first_record,
        ignore_epochs,
        build_from_highest_record,
        omit_guard,
        insert_record_last,
        delete_record_first,
        delete_records_beyond_batch,
        delete_records_by_wildcard,
        skip_commit_confirmation,
        chain_without_epoch_filter,
        report_unconfirmed_chain,
        reuse_stale_batch,
        skip_recording_timestamps,
    ],
)
def test_weakened_protocol_is_detected(monkeypatch, weaken_protocol):
    weaken_protocol(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=r"not the log|not catch up|seek was|wrongly taken"):
        for seed in range(3000):
            run_simulation(seed)
