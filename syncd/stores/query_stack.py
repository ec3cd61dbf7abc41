"""Sizes the stack for Oxigraph's recursive query engine, whose overflow would kill the process."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from syncd.errors import RequestTooLargeError

MAX_OPERATOR_COUNT = 100_000
MAX_LOGICAL_OPERATOR_COUNT = 5_000
"""Oxigraph's time for a chain of `||` grows faster than its length."""
_DEFAULT_STACK_OPERATOR_COUNT = 250
_BASE_STACK_BYTES = 16 * 2**20
_STACK_BYTES_PER_OPERATOR = 8 * 2**10
_OPERATOR = re.compile(r"\|\||&&|[{(\[|+*/!^.;,-]")
_IRI_STRING_OR_COMMENT = re.compile(
    r'<[^<>"{}|\s]*+>|\\.|#.*'
    r'|"""(?:[^"\\]++|\\.|"(?!""))*+"""|"(?:[^"\\\n]++|\\.)*+"'
    r"|'''(?:[^'\\]++|\\.|'(?!''))*+'''|'(?:[^'\\\n]++|\\.)*+'"
)
_stack_size_lock = threading.Lock()


def run_with_query_stack(query: str, evaluate: Callable[[], None]) -> None:
    """Call `evaluate` on a stack that allows one recursion level per operator of `query`."""
    syntax = _IRI_STRING_OR_COMMENT.sub("", query)
    operator_count = _OPERATOR.subn("", syntax)[1]
    if operator_count <= _DEFAULT_STACK_OPERATOR_COUNT:
        evaluate()
        return
    logical_count = syntax.count("||") + syntax.count("&&")
    for description, count, limit in (
        ("operators, separators and opening brackets", operator_count, MAX_OPERATOR_COUNT),
        ("|| and && operators", logical_count, MAX_LOGICAL_OPERATOR_COUNT),
    ):
        if count > limit:
            raise RequestTooLargeError(
                f"the query has {count:,} {description}; the embedded store's limit is {limit:,}",
                code="query-too-complex",
                hint="Split the query, or list the alternatives in VALUES.",
            )
    with ThreadPoolExecutor(1, "syncd-query") as executor:
        with _stack_size_lock:  # The setting is process-wide.
            size = _BASE_STACK_BYTES + operator_count * _STACK_BYTES_PER_OPERATOR
            previous_size = threading.stack_size(size)
            try:
                future = executor.submit(evaluate)
            finally:
                threading.stack_size(previous_size)
        future.result()
