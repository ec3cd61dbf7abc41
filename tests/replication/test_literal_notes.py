"""The notes on lexical forms, with two writers of one pipeline."""

import random
from contextlib import closing

import pytest

from syncd.errors import OutcomeUnknown
from syncd.replication.cursor import StoreCursor
from syncd.replication.pipeline import Pipeline, StepResult
from syncd.replication.sparql.target import SparqlOptions, SparqlTarget
from syncd.replication.transaction_reader import TransactionReader
from syncd.sources.files.source import FileSource
from syncd.stores.registry import open_store
from tests.support import build_patch, format_integer, read_integer_objects, run_cli


class InterleavingStore:
    """Lets `other_writer` step before each query and update, and loses some responses."""

    is_exclusive = True

    def __init__(self, store, other_writer, rng):
        self.name, self.dialect, self.exists = store.name, store.dialect, store.exists
        self._store, self._other_writer, self._rng = store, other_writer, rng

    def select(self, query):
        self._maybe_interleave()
        return self._store.select(query)

    def update(self, update):
        self._maybe_interleave()
        self._store.update(update)
        if self._rng.random() < 0.2:
            raise OutcomeUnknown("the response was lost")

    def _maybe_interleave(self):
        if self._rng.random() < 0.15:
            self._other_writer.run_step()


def build_pipeline(path, store, batch_size):
    target = SparqlTarget(store, StoreCursor(store, "log"), SparqlOptions(batch_size=batch_size))
    return Pipeline("log", TransactionReader(FileSource(str(path))), target)


@pytest.mark.parametrize("seed", range(6))
def test_value_stays_while_any_form_is_present_with_two_writers(tmp_path, seed):
    rng, present_forms, transactions = random.Random(seed), set(), []
    for _ in range(40):
        form = (f"<urn:s{rng.randrange(5)}>", rng.choice(["1", "01", "001"]))
        transactions.append(f"[{'D' if form in present_forms else 'A'} {form[0]} P {form[1]}]")
        present_forms ^= {form}
    path = tmp_path / "log.rdfp"
    path.write_text(build_patch(" ".join(transactions)))
    with closing(open_store(tmp_path / "store")) as store:
        other_writer = build_pipeline(path, store, batch_size=3)
        writer = build_pipeline(path, InterleavingStore(store, other_writer, rng), batch_size=2)
        for _ in range(500):
            try:
                if writer.run_step() is StepResult.IDLE:
                    break
            except OutcomeUnknown:
                continue
        rows = store.select("SELECT ?s ?o WHERE { ?s ?p ?o }")
        writer.source.close()
        other_writer.source.close()
    assert writer.statistics.batches and other_writer.statistics.batches
    expected = {(subject, format_integer(1)) for subject, _ in present_forms}
    assert {(row["s"], row["o"]) for row in rows} == expected


def sync_after_losing_the_state_graph(log, store, *patches):
    for number, notation in enumerate(patches, 1):
        (log / f"patch-{number}").write_text(build_patch(notation))
    assert run_cli("sync", log, "--to", store, "--batch-size", 1).code == 0
    with closing(open_store(store)) as opened_store:
        opened_store.update("DROP GRAPH <urn:syncd:state>")
    assert run_cli("sync", log, "--to", store, "--batch-size", 1).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("added", "deleted", "expected"),
    [
        ("[A S P 02]", "[D S P 02]", [1]),
        ("[A S P 2] [A S P 02]", "[D S P 02]", [1, 2]),
        ("[A S P 02] [A S P 002]", "[D S P 02]", [1, 2]),
        ("[A S P 02]", "[D S P 2]", [1]),
        ("[A S P 2] [A S P 02] [A S P 03]", "[D S P 02] [D S P 03] [D S P 2]", [1]),
    ],
)
def test_delete_after_a_replay_counts_only_the_forms_of_the_log(
    log, store, added, deleted, expected
):
    sync_after_losing_the_state_graph(log, store, "[A S P 1]", added)
    (log / "patch-3").write_text(build_patch(deleted))
    assert run_cli("sync", log, "--to", store, "--batch-size", 1).code == 0
    assert read_integer_objects(store) == expected
    assert run_cli("verify", log, "--to", store).code == 0


def test_delete_after_a_replay_halts_if_the_log_is_trimmed(log, store):
    sync_after_losing_the_state_graph(log, store, "[A S P 1]", "[A S P 02]")
    (log / "patch-1").unlink()
    (log / "patch-3").write_text(build_patch("[D S P 02]"))
    result = run_cli("sync", log, "--to", store)
    assert result.code == 65 and "[lexical-forms-unknown]" in result.err
    options = ("--literal-equality", "value", "--accept-change")
    assert run_cli("sync", log, "--to", store, *options).code == 0
    assert read_integer_objects(store) == [1]
