"""Inlines the contexts that a JSON-LD document references: Oxigraph's parser has no loader."""

import json
from typing import Any, NamedTuple
from urllib.parse import urljoin

from syncd.errors import truncate_text
from syncd.formats.rdf.blocks import ContextLoader, RdfSyntaxError
from syncd.formats.rdf.parser_limits import JsonLimits

MAX_CONTEXT_DEPTH = 16
MAX_INLINED_SIZE = 2**28


class _LoadedContext(NamedTuple):
    definitions: list[Any]
    size: int
    """In bytes, including the contexts that it references."""


def inline_contexts(document: bytes, document_url: str, load_context: ContextLoader) -> bytes:
    """Return `document` with each context reference replaced by what `load_context` returns."""
    root = _parse_json(document, "the document")
    if isinstance(root, list) and root and all(isinstance(node, dict) for node in root):
        context = root[0].get("@context")
        if context and all(node.get("@context") == context for node in root):
            # One copy of a shared context, and not one for each node.
            for node in root:
                del node["@context"]
            root = {"@context": context, "@graph": root}
    try:
        _Inliner(document_url, load_context).inline_nodes(root)
        return json.dumps(root, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise RdfSyntaxError(1, f"cannot inline the JSON-LD contexts: {error}") from None


class _Inliner:
    def __init__(self, document_url: str, load_context: ContextLoader) -> None:
        self._url_stack = [document_url]
        self._load_context = load_context
        self._cache: dict[str, _LoadedContext] = {}
        self._inlined_size = 0
        # The values of these keys are data, even if they have a key called @context.
        self._opaque_keys = {"@context", "@value"}

    def inline_nodes(self, value: Any) -> None:
        if isinstance(value, list):
            for element in value:
                self.inline_nodes(element)
        elif isinstance(value, dict):
            if "@context" in value:
                value["@context"] = self._resolve_context(value["@context"])
            for key, member in value.items():
                if key not in self._opaque_keys:
                    self.inline_nodes(member)

    def _resolve_context(self, context: Any) -> list[Any]:
        definitions = []
        for entry in context if isinstance(context, list) else [context]:
            if isinstance(entry, str):
                definitions += self._load_reference(entry)
            else:
                definitions.append(self._resolve_terms(entry) if isinstance(entry, dict) else entry)
        return definitions

    def _resolve_terms(self, context: dict[str, Any]) -> dict[str, Any]:
        for term, definition in context.items():
            if definition == "@value":
                self._opaque_keys.add(term)
            elif isinstance(definition, dict):
                if definition.get("@type") == "@json":
                    self._opaque_keys.add(term)
                if "@context" in definition:
                    definition["@context"] = self._resolve_context(definition["@context"])
        if not isinstance(reference := context.get("@import"), str):
            return context
        del context["@import"]
        imported = self._load_reference(reference)
        if len(imported) != 1 or not isinstance(imported[0], dict):
            raise RdfSyntaxError(
                1, f"the @import {truncate_text(reference, 200)} is not a single context"
            )
        return imported[0] | context

    def _load_reference(self, reference: str) -> list[Any]:
        url = urljoin(self._url_stack[-1], reference)
        if loaded := self._cache.get(url):
            self._inlined_size += loaded.size
        else:
            size_before = self._inlined_size
            definitions = self._load_definitions(url)
            loaded = _LoadedContext(definitions, self._inlined_size - size_before)
            self._cache[url] = loaded
        if self._inlined_size > MAX_INLINED_SIZE:
            limit = f"{MAX_INLINED_SIZE >> 20} MiB"
            raise RdfSyntaxError(
                1,
                f"the referenced contexts exceed the limit of {limit}",
                code="input-limit-exceeded",
            )
        return loaded.definitions

    def _load_definitions(self, url: str) -> list[Any]:
        name = f"the context {truncate_text(url, 200)}"
        if len(self._url_stack) > MAX_CONTEXT_DEPTH:
            cause = f"{name} is recursive, or nested deeper than the limit of {MAX_CONTEXT_DEPTH}"
            raise RdfSyntaxError(1, cause)
        content = self._load_context(url)
        self._inlined_size += len(content)
        document = _parse_json(content, name)
        if not isinstance(document, dict) or "@context" not in document:
            raise RdfSyntaxError(1, f"{name} has no top-level @context key")
        self._url_stack.append(url)
        definitions = self._resolve_context(document["@context"])
        self._url_stack.pop()
        for definition in definitions:
            if isinstance(definition, dict):
                definition.pop("@base", None)  # JSON-LD ignores it in a referenced context.
        return definitions


def _parse_json(content: bytes, name: str) -> Any:
    JsonLimits().check_chunk(content)
    try:
        return json.loads(content)
    except ValueError as error:
        raise RdfSyntaxError(1, f"{name} is not valid JSON: {error}") from None
