"""Serialises the root and the pages of a feed as TriG.

Closed pages are cached by clients, so this output is a stored format. Links are relative, so that
a page is valid under any host name and path prefix.
"""

import re
from datetime import UTC, datetime, timedelta

from syncd import terms
from syncd.log_store.latest_versions import get_latest_version_count
from syncd.log_store.metadata import Metadata
from syncd.log_store.version_members import CommittedMember
from syncd.log_store.version_properties import DEFAULT_PROPERTIES
from syncd.terms.blank_nodes import rename_in_term
from syncd.transforms.versioning.vocabulary import DATE_TIME, TOMBSTONE, VERSION_OF

MEDIA_TYPE = "application/trig"
POLLING_INTERVAL_SECONDS = 60

_PREFIXES = "@prefix ldes: <https://w3id.org/ldes#> .\n@prefix tree: <https://w3id.org/tree#> .\n"
_COMMIT_TIME = "<urn:syncd:commitTime>"
_LOG_SEQUENCE = "<urn:syncd:logSequence>"
_GRAPH = "<urn:syncd:graph>"
_STRING_OR_IRI_ESCAPE = re.compile(r'"(?:[^"\\]++|\\.)*+"|\\u00([0-9A-F]{2})')


def format_root(metadata: Metadata, retention: timedelta | None) -> str:
    """Return the root of the log that has `metadata`.

    The stream's IRI contains the log's id, so that a consumer detects a log that was replaced.
    The link is the same after a compaction, so that a consumer does not read the feed again.
    """
    log_id, base_time = metadata.id, metadata.base.timestamp
    first_page, rules = f"{log_id}/1", []
    # `syncd log compact` may have retained less than `retention`.
    if retention and not (base_time and datetime.now(UTC) - base_time < retention):
        seconds = int(retention.total_seconds())
        rules.append(f'ldes:fullLogDuration "PT{seconds}S"^^<{terms.XSD}duration>')
    if base_time and get_latest_version_count(metadata) is None:
        first_page = f"{log_id}/{metadata.base.version + 1}"
        rules.append(f"ldes:startingFrom {_format_time(base_time)}")
    elif base_time or retention:
        rules.append("ldes:versionAmount 1")
    policy = f"<> ldes:retentionPolicy [ {' ; '.join(rules)} ] .\n" if rules else ""
    return f"""{_PREFIXES}
<ldes#{log_id}> a ldes:EventStream ;
  ldes:timestampPath {_COMMIT_TIME} ;
  ldes:sequencePath {_LOG_SEQUENCE} ;
  ldes:versionOfPath <{VERSION_OF}> ;
  ldes:versionDeleteObject {TOMBSTONE} ;
  ldes:pollingInterval {POLLING_INTERVAL_SECONDS} ;
  tree:view <> .
<> a tree:Node ; tree:relation [ a tree:Relation ; tree:node <ldes/{first_page}> ] .
{policy}"""


def format_page_header(next_page: str | None, last_commit_time: datetime | None) -> str:
    """Return the beginning of a page, which is closed if it has a `next_page`."""
    header = f"{_PREFIXES}\n<> a tree:Node .\n"
    if next_page and last_commit_time:
        header += f"""<> ldes:immutable true ; tree:relation [
  a tree:GreaterThanOrEqualToRelation ; tree:node <{next_page}> ;
  tree:path {_COMMIT_TIME} ; tree:value {_format_time(last_commit_time)} ] .
"""
    return header


def format_member(committed: CommittedMember, log_id: str) -> str:
    """Return the statements of a member of the log `log_id`.

    The state is in a graph of its own, so that no user's triple is read as a feed's metadata.
    """
    sequence, commit_time, member = committed
    labels: dict[str, str] = {}

    def rename_node(node: str) -> str:
        return labels.setdefault(node, f"_:b{sequence}-{len(labels)}")

    version = member.name.term
    # The standard properties are the same for every pipeline that writes to the log.
    generated_at, version_of = DEFAULT_PROPERTIES.values()
    pairs = [(version_of, member.entity), (generated_at, member.metadata[1][1]), *member.metadata]
    pairs += [(_COMMIT_TIME, _format_time(commit_time)), (_LOG_SEQUENCE, str(sequence))]
    if member.graph:
        pairs.append((_GRAPH, member.graph))
    lines = [f"\n<../../ldes#{log_id}> tree:member {version} ."]
    lines += [f"{version} {p} {rename_in_term(o, rename_node)} ." for p, o in dict.fromkeys(pairs)]
    if member.triples:
        lines.append(f"{version} {{")
        lines += [
            f"  {rename_in_term(s, rename_node)} {p} {rename_in_term(o, rename_node)} ."
            for s, p, o in member.triples
        ]
        lines.append("}")
    return _encode_invalid_iris("\n".join(lines) + "\n")


def _format_time(timestamp: datetime) -> str:
    return f'"{timestamp.astimezone(UTC).isoformat().removesuffix("+00:00")}Z"^^{DATE_TIME}'


def _encode_invalid_iris(text: str) -> str:
    """Percent-encode characters such as a space in IRIs, or parsers would reject the page."""
    if "\\u" not in text:
        return text
    return _STRING_OR_IRI_ESCAPE.sub(lambda match: f"%{match[1]}" if match[1] else match[0], text)
