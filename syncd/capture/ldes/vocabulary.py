"""The terms of LDES, TREE and the vocabularies that they use."""

from syncd.terms import RDF

LDES = "https://w3id.org/ldes#"
TREE = "https://w3id.org/tree#"
ACTIVITY_STREAMS = "https://www.w3.org/ns/activitystreams#"
SHACL = "http://www.w3.org/ns/shacl#"
DCTERMS = "http://purl.org/dc/terms/"

RDF_TYPE = f"<{RDF}type>"
RDF_FIRST = f"<{RDF}first>"
RDF_REST = f"<{RDF}rest>"
RDF_NIL = f"<{RDF}nil>"
TREE_MEMBER = f"<{TREE}member>"
TREE_NODE = f"<{TREE}node>"
TREE_RELATION = f"<{TREE}relation>"
TREE_VIEW = f"<{TREE}view>"
IS_PART_OF = f"<{DCTERMS}isPartOf>"
SOURCE_GRAPH = "<urn:syncd:graph>"
"""In a feed that syncd publishes, the named graph of a version."""
AS_OBJECT = f"<{ACTIVITY_STREAMS}object>"
AS_PUBLISHED = f"<{ACTIVITY_STREAMS}published>"
AS_DELETE = f"<{ACTIVITY_STREAMS}Delete>"
