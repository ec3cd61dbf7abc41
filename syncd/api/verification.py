"""Compares a pipeline's store with its log, and optionally repairs it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from syncd import event_log, terms
from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.results import GraphDiscrepancies, VerifyResult
from syncd.config.pipeline_factory import BuildOptions
from syncd.config.source_factory import find_relay_source
from syncd.position import format_position
from syncd.replication.pipeline import Pipeline
from syncd.state.dead_letters import DeadLetterFile
from syncd.transforms.graph_mapping import DEFAULT
from syncd.verify.discrepancy import Discrepancy, DiscrepancyKind
from syncd.verify.log_replay import LogReplayer
from syncd.verify.repair import repair_discrepancies
from syncd.verify.verifier import Verifier


@dataclass
class Verification:
    """One comparison. Its discrepancies stay on disk, since there may be millions."""

    name: str
    verifier: Verifier
    repair: bool
    pruned_graphs: set[str]
    repaired_counts: Counter[DiscrepancyKind] = field(default_factory=Counter)

    def list_repairs(self) -> Iterator[Discrepancy]:
        """Yield the discrepancies that `repair` and `pruned_graphs` select."""
        for discrepancy in self.verifier.list_discrepancies():
            is_unknown = discrepancy.kind is DiscrepancyKind.UNKNOWN
            if discrepancy.g in self.pruned_graphs if is_unknown else self.repair:
                yield discrepancy

    def build_result(self, limit: int) -> VerifyResult:
        """Summarise it, with at most `limit` triples of a kind in a graph; 0 means all."""
        verifier = self.verifier
        graphs = [
            _summarize_graph(graph, discrepancies, limit)
            for graph, discrepancies in groupby(verifier.list_discrepancies(), lambda d: d.g)
        ]
        positions = (format_position(replay.records[0].position) for replay in verifier.replays)
        return VerifyResult(
            name=self.name,
            position=", ".join(positions),
            equal=not any(map(verifier.is_difference, verifier.list_discrepancies())),
            quads=verifier.quads,
            missing=sum(graph.missing for graph in graphs),
            deleted=sum(graph.deleted for graph in graphs),
            unknown=sum(graph.unknown for graph in graphs),
            repaired={kind.value: self.repaired_counts[kind] for kind in DiscrepancyKind},
            notes=verifier.list_notes(),
            graphs=graphs,
        )


@contextmanager
def open_verification(
    configured: ConfiguredPipeline,
    repair: bool,
    pruned_graphs: set[str],
    ignore_unknown: bool,
    before_repair: Callable[[Verification], None] = lambda _: None,
) -> Iterator[Verification]:
    """Yield the comparison, after any repairs. `before_repair` may cancel them by raising."""
    event_log.bind_context(pipeline=configured.name)
    repaired_counts: Counter[DiscrepancyKind] = Counter()
    if repair or pruned_graphs:
        # A mirror is repaired to match its relay log, or a later capture could miss a delete.
        with _run_verifier(configured, ignore_unknown, pruned_graphs, is_live=False) as verifier:
            verification = Verification(configured.name, verifier, repair, pruned_graphs)
            if any(verification.list_repairs()):
                before_repair(verification)
                repaired_counts = repair_discrepancies(verifier, verification.list_repairs())
            elif not find_relay_source(verifier.replays[0].pipeline):
                yield verification
                return
    # A store may acknowledge a repair without applying it, so the comparison is repeated.
    with _run_verifier(configured, ignore_unknown, pruned_graphs) as verifier:
        yield Verification(configured.name, verifier, repair, pruned_graphs, repaired_counts)


def format_triple(discrepancy: Discrepancy) -> str:
    """Return the triple of `discrepancy` as an N-Triples statement."""
    return f"{discrepancy.s} {discrepancy.p} {discrepancy.o} ."


@contextmanager
def _run_verifier(
    configured: ConfiguredPipeline,
    ignore_unknown: bool,
    pruned_graphs: set[str],
    is_live: bool = True,
) -> Iterator[Verifier]:
    with configured.open_pipelines(BuildOptions(read_only=True)) as pipelines:
        replayers = []
        for pipeline in pipelines:
            path = configured.find_dead_letters(pipeline)
            replayers.append(_create_replayer(pipeline, DeadLetterFile(path), is_live))
        state_graph = terms.format_iri(configured.pipeline_settings.state_graph)
        with Verifier(replayers, state_graph) as verifier:
            verifier.compare_store(ignore_unknown, pruned_graphs)
            verifier.target.release_lock()
            yield verifier


def _create_replayer(
    pipeline: Pipeline, dead_letters: DeadLetterFile, is_live: bool
) -> LogReplayer:
    if source := find_relay_source(pipeline):
        from syncd.api.live_verification import LiveReplayer

        if is_live:
            return LiveReplayer(pipeline, dead_letters, source)
        source.prepare_verification(is_live=False)
    return LogReplayer(pipeline, dead_letters)


def _summarize_graph(
    graph: str, discrepancies: Iterable[Discrepancy], limit: int
) -> GraphDiscrepancies:
    counts = {kind.value: 0 for kind in DiscrepancyKind}
    triples: dict[str, list[str]] = {kind: [] for kind in counts}
    for discrepancy in discrepancies:
        counts[discrepancy.kind] += 1
        if counts[discrepancy.kind] <= limit or not limit:
            triples[discrepancy.kind].append(format_triple(discrepancy))
    return GraphDiscrepancies(
        terms.parse_iri(graph) if graph else DEFAULT, triples=triples, **counts
    )
