"""The flags that correspond to settings. A new setting gets its flag from one entry here."""

from typing import Any, NamedTuple

import click


class Flag(NamedTuple):
    """The flag for one setting. Its default and its validation come from the settings model."""

    path: str
    """The path of the key within a pipeline or, with a leading /, within the file."""
    help: str
    metavar: str = ""
    """Empty for a boolean flag."""
    value_type: type = str
    multiple: bool = False
    option_name: str = ""
    """Set only if it differs from the key."""

    @property
    def name(self) -> str:
        """The flag without its leading dashes."""
        return self.option_name or self.path.rpartition("/")[2]

    @property
    def parameter_name(self) -> str:
        """The keyword argument that receives the flag's value."""
        return self.name.replace("-", "_")


class FlagOption(click.Option):
    """The `click` option of a `Flag`. If omitted, its value is `None`, or empty if `multiple`."""

    def __init__(self, flag: Flag) -> None:
        self._flag = flag
        if flag.metavar:
            super().__init__(
                [f"--{flag.name}"],
                metavar=flag.metavar,
                type=flag.value_type,
                multiple=flag.multiple,
            )
        else:
            super().__init__([f"--{flag.name}/--no-{flag.name}"], default=None)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """Return the help text, with the default of the setting."""
        from syncd.config.settings import get_default_value  # Slow to import.

        default = get_default_value(self._flag.path)
        suffix = f" [default: {_format_default(self._flag, default)}]" if default else ""
        self.help = self._flag.help + suffix
        return super().get_help_record(ctx)


def _format_default(flag: Flag, value: Any) -> str:
    if flag.metavar == "PERCENT":
        return f"{value:g}%"
    if flag.metavar != "DURATION":
        return str(value)
    return f"{value:g}s" if value % 60 else f"{value / 60:g}m"


TARGET_FLAGS = [
    Flag("target/query-url", "The query endpoint, if it cannot be derived from TARGET.", "URL"),
    Flag("target/dialect", "The store's dialect, such as fuseki. Detected if omitted.", "NAME"),
    Flag("target/auth/user", "The user name for Basic or Digest authentication.", "USER"),
    Flag("target/auth/password-file", "A file that contains the store's password.", "FILE"),
    Flag("target/auth/token-file", "A file that contains the store's bearer token.", "FILE"),
    Flag("target/auth/token-url", "An OAuth2 token endpoint, for client credentials.", "URL"),
    Flag("target/auth/client-id", "The OAuth2 client id.", "ID"),
    Flag("target/auth/client-secret-file", "A file that contains the OAuth2 secret.", "FILE"),
    Flag("target/auth/scope", "The OAuth2 scopes to request, separated by spaces.", "SCOPES"),
    Flag("target/auth/audience", "The OAuth2 audience to request.", "NAME"),
    Flag("target/tls/ca-file", "The CA that signed the store's certificate.", "FILE"),
    Flag("target/tls/cert-file", "A client certificate for the store.", "FILE"),
    Flag("target/tls/key-file", "The private key of the client certificate.", "FILE"),
    Flag("target/timeout", "The timeout for the store's response.", "DURATION"),
]

DOCUMENT_FLAGS = [
    Flag("base", "The base IRI of RDF files that declare none.", "IRI"),
    Flag("context", "A local copy of a JSON-LD context; repeatable.", "URL=FILE", multiple=True),
]

MAPPING_FLAGS = [
    Flag("blank-nodes", "skolem (convert them to IRIs), or native on Fuseki.", "MODE"),
    Flag("skolem-base", "The prefix of skolem IRIs.", "IRI"),
    Flag("default-graph", "The named graph that receives the default graph's triples.", "IRI"),
    Flag("state-graph", "The graph that stores the cursor.", "IRI"),
    Flag("ignore-bad-tuples", "Reject invalid rows as dead letters instead of halting."),
    *DOCUMENT_FLAGS,
]

PIPELINE_FLAGS = [
    Flag("batch-size", "Rows per request. If omitted, adaptive on Fuseki.", "ROWS", int),
    Flag("split-transactions", "Send a transaction in parts if it is too large."),
    Flag("allow-lossy-values", "Accept and count values that the store would alter."),
    Flag("literal-equality", "What a delete matches: term or value.", "MODE"),
    Flag("global-bnode-identity", "Whether a label identifies one node across files and logs."),
    *MAPPING_FLAGS,
    Flag(
        "snapshot/files",
        "RDF to load before the log; repeatable.",
        "FILE",
        multiple=True,
        option_name="snapshot",
    ),
    Flag("snapshot/labels", "The snapshot's blank-node label encoding: jena or plain.", "KIND"),
    Flag("delay", "Apply a transaction only once its timestamp is this old.", "DURATION"),
    Flag("start-at", "The initial position of a new cursor.", "POSITION"),
    Flag(
        "source/type",
        "log, file, url, endpoint, store or ldes. Detected if omitted.",
        "TYPE",
        option_name="source-type",
    ),
    Flag("max-shrink", "The maximum size reduction of a mirrored dataset.", "PERCENT"),
    Flag("source/mode", "The LDES capture mode: state or members.", "MODE"),
    Flag("source/graph-per-entity", "Store each entity of an LDES in its own graph."),
    Flag("source/allow-origins", "Another origin that an LDES may link to.", "URL", multiple=True),
    Flag("source/order", "Order of files: auto, natural or rotated.", "ORDER"),
    Flag("source/ignore-gaps", "Accept gaps in the numbering of files."),
    Flag("source/settle", "How long a file with no TX must be unchanged.", "DURATION"),
    Flag("source/partitions", "independent: a topic's partitions change disjoint quads.", "MODE"),
    Flag(
        "/state-dir",
        "The directory for dead letters and indexes. If omitted, ~/.local/state/syncd.",
        "DIR",
    ),
    *TARGET_FLAGS,
]

DAEMON_FLAGS = [
    Flag("poll", "The interval between polls; 1h for a remote mirror.", "DURATION"),
    Flag("schedule", "A cron expression, instead of polling.", "CRON"),
    Flag("/metrics", "The address that serves /metrics and /healthz.", "HOST:PORT"),
]


def pop_flag_values(flags: list[Flag], values: dict[str, Any]) -> dict[Flag, Any]:
    """Remove the parameters of `flags` from `values`, and return those that were specified."""
    popped = {flag: values.pop(flag.parameter_name) for flag in flags}
    return {
        flag: list(value) if flag.multiple else value
        for flag, value in popped.items()
        if value not in (None, ())
    }
