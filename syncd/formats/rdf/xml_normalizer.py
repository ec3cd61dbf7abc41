"""Rewrites RDF/XML with expat as the subset of XML that Oxigraph's parser reads correctly.

The output is well-formed UTF-8 with no DTD or entity reference, no empty `xml:lang`, and a typed
literal in place of each `parseType="Literal"`.
"""

import re
import secrets
from collections.abc import Iterable
from xml.parsers import expat

from syncd.errors import truncate_text
from syncd.formats.patch_events import MAX_ROW_SIZE
from syncd.formats.rdf.blocks import RdfSyntaxError
from syncd.terms import RDF

MAX_ENTITY_SIZE = 2**16
MAX_TOTAL_ENTITY_SIZE = 2**24
MAX_TAG_SIZE = 2**24
_MAX_PLAIN_TEXT_SIZE = 2**20

_ENTITY_REFERENCE = re.compile(r"&([^#;&\s]++);")
_START_TAG = re.compile(rb"""(?:[^>"']++|"[^"]*+"|'[^']*+')*+""")
_TEXT_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#xD;"}
_ESCAPES = _TEXT_ESCAPES | {'"': "&quot;", "\t": "&#x9;", "\n": "&#xA;"}
_TEXT_SPECIALS = re.compile("[&<>\r]")
_ATTRIBUTE_SPECIALS = re.compile('[&<"\t\n\r]')

_UTF8_DECLARATION = re.compile(
    rb"""<\?xml version=["']1\.0["'](?: encoding=["'](?i:utf-8)["'])? ?\?>"""
)
# Each begins with a literal, which the search finds quickly.
_NEEDS_NORMALIZING = [
    re.compile(rb"<[!?]"),
    re.compile(rb"""parseType(?!="Resource"|="Collection")"""),
    # `AnonymousNodes` recognizes an explicit label only if it has no character reference.
    re.compile(rb"""nodeID\s*+="[^"&]*+&"""),
    # An attribute that is empty, has whitespace to normalize, or is not in double quotes.
    re.compile(rb"""=(?:\s*+'|\s++"|"(?:"|[^"<\t\n]*+[\t\n]))"""),
]

Namespaces = dict[str, str]
"""Namespace IRIs by prefix. The default namespace has the prefix ""."""


def is_normalized(chunks: Iterable[bytes]) -> bool:
    """Return whether `XmlNormalizer` would change nothing that matters. This is much faster."""
    parser, tail = expat.ParserCreate("utf-8"), b""
    try:
        for number, chunk in enumerate(chunks):
            declaration = _UTF8_DECLARATION.match(chunk) if number == 0 else None
            text = tail + chunk[declaration.end() if declaration else 0 :]
            # No tag contains a "<", so the tail has any tag that the next chunk completes.
            tail = text[max(text.rfind(b"<"), 0) :]
            if len(tail) > _MAX_PLAIN_TEXT_SIZE or b"\r" in text or b"\0" in text:
                return False
            searched_text = text[: len(text) - len(tail)]
            if any(pattern.search(searched_text) for pattern in _NEEDS_NORMALIZING):
                return False
            parser.Parse(chunk)
        parser.Parse(b"", True)
    except expat.ExpatError:
        return False
    return tail.startswith(b"</")


class XmlNormalizer:
    """Converts one document incrementally, through `normalize_chunk`."""

    def __init__(self) -> None:
        parser = self._parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.SetParamEntityParsing(expat.XML_PARAM_ENTITY_PARSING_ALWAYS)
        parser.StartDoctypeDeclHandler = self._start_doctype
        parser.EntityDeclHandler = self._declare_entity
        parser.SkippedEntityHandler = self._reject_entity
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = self._add_text
        parser.CommentHandler = lambda text: self._add_to_literal(f"<!--{text}-->")
        parser.ProcessingInstructionHandler = lambda target, text: self._add_to_literal(
            f"<?{target}{text and ' '}{text}?>"
        )
        self.empty_language_tag = f"x-{secrets.token_hex(4)}-{secrets.token_hex(4)}"
        """Replaces `xml:lang=""`. The caller removes it from the parsed literals."""
        self._output: list[str] = []
        self._input_size = self._text_size = self._total_entity_size = 0
        self._entity_sizes = dict.fromkeys(("amp", "lt", "gt", "quot", "apos"), 1)
        self._undeclared_entities: set[str] = set()
        self._checks_references = False
        self._scopes: list[Namespaces] = [{"": "", "xml": "http://www.w3.org/XML/1998/namespace"}]
        # Inside an XML literal: the namespaces that it has declared, for each open element.
        self._literal_scopes: list[Namespaces] = []

    @property
    def line(self) -> int:
        """The line of the input that the parser has reached."""
        return self._parser.CurrentLineNumber

    def normalize_chunk(self, chunk: bytes) -> bytes:
        """Return the output for the next `chunk` of input; b"" ends the input."""
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            cause = f"the file is not complete, well-formed XML: {expat.ErrorString(error.code)}"
            raise RdfSyntaxError(error.lineno, cause) from None
        except (LookupError, ValueError) as error:
            cause = f"the declared encoding is not supported ({error}); convert the file to UTF-8"
            raise RdfSyntaxError(1, cause) from None
        self._input_size += len(chunk)
        if chunk and self._input_size - self._parser.CurrentByteIndex > MAX_TAG_SIZE:
            cause = f"a tag or comment is longer than the limit of {MAX_TAG_SIZE >> 20} MiB"
            raise RdfSyntaxError(self.line, cause, code="input-limit-exceeded")
        output, self._output = self._output, []
        return "".join(output).encode()

    def _start_doctype(self, _name: str, system_id: str | None, *_: object) -> None:
        self._checks_references = system_id is not None

    def _declare_entity(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None:
            raise RdfSyntaxError(
                self.line, f"the entity {name} is external, and external entities are not fetched"
            )
        references = _ENTITY_REFERENCE.findall(value)
        size = len(value) + sum(self._entity_sizes.get(reference, 0) for reference in references)
        if is_parameter:
            self._checks_references = True
        else:
            self._entity_sizes[name] = size
            self._undeclared_entities.update(references)
        self._total_entity_size += size
        if size > MAX_ENTITY_SIZE or self._total_entity_size > MAX_TOTAL_ENTITY_SIZE:
            raise RdfSyntaxError(
                self.line,
                f"the entity {truncate_text(name)} expands beyond the limit: its size is "
                f"{size:,} characters (limit {MAX_ENTITY_SIZE:,}), and the total is "
                f"{self._total_entity_size:,} (limit {MAX_TOTAL_ENTITY_SIZE:,})",
                code="input-limit-exceeded",
            )

    def _reject_entity(self, name: str, *_: object) -> None:
        cause = f"the entity {name} is not declared in the file, and syncd fetches no DTD"
        raise RdfSyntaxError(self.line, cause)

    def _check_references(self) -> None:
        """With an external DTD or parameter entities, expat drops unknown ones from attributes."""
        match = _START_TAG.match(self._parser.GetInputContext() or b"")
        tag = match[0].replace(b"\0", b"").decode(errors="replace") if match else ""
        names, self._undeclared_entities = self._undeclared_entities, set()
        for name in sorted(names.union(_ENTITY_REFERENCE.findall(tag))):
            if name not in self._entity_sizes:
                self._reject_entity(name)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        if self._checks_references:
            self._check_references()
        scope, tag, needs_rewrite = self._scopes[-1], f"<{name}", False
        for key, value in attributes.items():
            if "xmlns" in key and (key == "xmlns" or key.startswith("xmlns:")):
                scope = scope | {key[6:]: value}
            is_special = "&" in value or "<" in value or '"' in value or not value.isprintable()
            if is_special or not value or "parseType" in key:
                needs_rewrite = True
            tag += f' {key}="{value}"'
        self._scopes.append(scope)
        if self._literal_scopes:
            self._start_literal_element(name, attributes, scope)
            return
        self._text_size = 0
        if needs_rewrite:
            tag = f"<{name}{self._rewrite_attributes(attributes, scope)}"
        self._output.append(tag + ">")

    def _rewrite_attributes(self, attributes: dict[str, str], scope: Namespaces) -> str:
        text = ""
        for key, value in attributes.items():
            if key == "xml:lang":
                value = value or self.empty_language_tag
            elif key.endswith(":parseType") and value not in ("Resource", "Collection"):
                prefix = key.partition(":")[0]
                if scope.get(prefix) == RDF:
                    key, value = f"{prefix}:datatype", f"{RDF}XMLLiteral"
                    # Like Jena, declare the prefix xml where a literal uses it.
                    self._literal_scopes.append({"": ""})
            text += _format_attribute(key, value)
        return text

    def _start_literal_element(
        self, name: str, attributes: dict[str, str], scope: Namespaces
    ) -> None:
        """Write a start tag as Exclusive XML Canonicalization does."""
        keys = [key for key in attributes if key.partition(":")[0] != "xmlns"]
        prefixes = {_get_prefix(name), *filter(None, map(_get_prefix, keys))}
        if unbound := prefixes - scope.keys():
            raise RdfSyntaxError(self.line, f"the namespace prefix {min(unbound)} is not declared")
        inherited = self._literal_scopes[-1]
        declared = {
            prefix: scope[prefix]
            for prefix in sorted(prefixes)
            if inherited.get(prefix) != scope[prefix]
        }
        self._literal_scopes.append(inherited | declared if declared else inherited)
        keys.sort(key=lambda key: (_get_prefix(key) and scope[_get_prefix(key)], key))
        pairs = [(f"xmlns{prefix and ':'}{prefix}", iri) for prefix, iri in declared.items()]
        pairs += [(key, attributes[key]) for key in keys]
        self._add_to_literal(f"<{name}{''.join(_format_attribute(*pair) for pair in pairs)}>")

    def _end_element(self, name: str) -> None:
        self._scopes.pop()
        if self._literal_scopes:
            self._literal_scopes.pop()
            if self._literal_scopes:
                self._add_to_literal(f"</{name}>")
                return
        self._text_size = 0
        self._output.append(f"</{name}>")

    def _add_to_literal(self, markup: str) -> None:
        if self._literal_scopes:
            self._add_text(markup, is_markup=True)

    def _add_text(self, text: str, is_markup: bool = False) -> None:
        has_specials = "&" in text or "<" in text or ">" in text or "\r" in text
        if has_specials and self._literal_scopes and not is_markup:
            text = _TEXT_SPECIALS.sub(_escape_character, text)
        self._text_size += len(text)
        if self._text_size > MAX_ROW_SIZE:
            cause = f"a literal is longer than the limit of {MAX_ROW_SIZE >> 20} MiB"
            raise RdfSyntaxError(self.line, cause, code="input-limit-exceeded")
        self._output.append(_TEXT_SPECIALS.sub(_escape_character, text) if has_specials else text)


def _get_prefix(qualified_name: str) -> str:
    return qualified_name.rpartition(":")[0]


def _format_attribute(name: str, value: str) -> str:
    return f' {name}="{_ATTRIBUTE_SPECIALS.sub(_escape_character, value)}"'


def _escape_character(match: re.Match[str]) -> str:
    return _ESCAPES[match[0]]
