"""Refuses a reset that would leave stale quads in a replica that is behind its log's snapshot.

The snapshot lacks the compacted deletes, so a replay corrects only the graphs that were cleared.
"""

import re

from syncd.errors import DataError, SyncdError
from syncd.remedies import RunCommand
from syncd.replication.pipeline import Pipeline
from syncd.replication.prefilled_graphs import MAX_LISTED_GRAPHS
from syncd.replication.sparql.target import require_sparql_target
from syncd.terms import format_iri


def check_no_stale_graphs(pipeline: Pipeline, cleared_graphs: list[str]) -> None:
    """Raise if `pipeline` is behind retention, and has data outside `cleared_graphs`."""
    if not (error := _find_retention_error(pipeline)):
        return
    if not cleared_graphs:
        raise error
    if remaining_graphs := sorted(_list_nonempty_graphs(pipeline).difference(cleared_graphs)):
        raise _build_stale_graphs_error(remaining_graphs, cleared_graphs, pipeline.target.name)


def _find_retention_error(pipeline: Pipeline) -> SyncdError | None:
    try:
        records = pipeline.cursor.read_records()
        if records and records[0].position and records[0].position.resume_state["kind"] == "delta":
            next(pipeline.source.read_entries(records[0].position), None)
    except SyncdError as error:  # `reset` must work with a broken source or cursor.
        if error.code == "replica-behind-retention":
            return error
    return None


def _list_nonempty_graphs(pipeline: Pipeline) -> set[str]:
    """Return the term of each graph that has data, with "" for the default graph."""
    from syncd.replication.log_target.storage import read_final_rows
    from syncd.replication.log_target.target import PatchLogTarget  # Slow to import.

    if isinstance(pipeline.target, PatchLogTarget):
        return {row[4] for row in read_final_rows(pipeline.target.storage)}
    target = require_sparql_target(pipeline.target)
    dialect = target.store.dialect
    rows = target.store.select("SELECT DISTINCT ?g WHERE { GRAPH ?g { ?s ?p ?o } }")
    graphs = {
        graph
        for graph in (row["g"] for row in rows)
        if graph not in (format_iri(target.state_graph), dialect.default_graph_name)
        and not re.fullmatch(dialect.system_graph_pattern, graph[1:-1])
    }
    return graphs | {""}.intersection(pipeline.list_prefilled_graphs())


def _build_stale_graphs_error(
    remaining_graphs: list[str], cleared_graphs: list[str], location: str
) -> DataError:
    names = ", ".join(map(_format_graph_name, remaining_graphs[:MAX_LISTED_GRAPHS]))
    clear_all = _build_clear_arguments(cleared_graphs + remaining_graphs)
    remedies = [
        RunCommand("reset", clear_all, purpose="If only this pipeline writes these graphs"),
        RunCommand(
            "reset",
            (*_build_clear_arguments(cleared_graphs), "--force"),
            purpose="If this pipeline has written to none of them",
        ),
    ]
    hint = "Nothing was changed. Clear each graph that this pipeline has written to."
    if len(remaining_graphs) > MAX_LISTED_GRAPHS:
        names += f" and {len(remaining_graphs) - MAX_LISTED_GRAPHS:,} more"
        hint += " Or replicate into a new target."
        del remedies[0]
    return DataError(
        "the replica is behind the log's snapshot, so stale quads could remain in the graphs "
        f"that are not cleared: {names}",
        code="stale-graphs-remain",
        where=location,
        hint=hint,
        remedies=remedies,
    )


def _build_clear_arguments(graphs: list[str]) -> tuple[str, ...]:
    return tuple(text for graph in graphs for text in ("--clear", _format_graph_name(graph)))


def _format_graph_name(graph: str) -> str:
    return graph[1:-1] or "default"
