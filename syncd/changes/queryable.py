"""The capability of a sink to report the quads that it holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator


class QueryableChanges(ABC):
    """A sink in which `record` can look up the lexical forms that rdflib has replaced."""

    @abstractmethod
    def find_quads(
        self, keys: Collection[tuple[str, str, str]]
    ) -> Iterator[tuple[str, str, str, str]]:
        """Yield each quad whose subject, predicate and graph are among `keys`, as term text."""
