"""Remedies: the actions that resolve an error, as data. The command and the daemon render them."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class Remedy:
    """One action that resolves an error."""

    kind: ClassVar[str]
    purpose: str = field(kw_only=True, compare=False, repr=False)
    """What the action achieves or gives up, such as "To skip the transaction"."""

    def to_json(self) -> dict[str, Any]:
        """Return the form that JSON output and run reports hold. Field names are its keys."""
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True)
class SkipTransaction(Remedy):
    """Skip the transaction after `position`, or only its invalid rows."""

    kind = "skip"
    position: str
    rows_only: bool = False


@dataclass(frozen=True)
class SeekCursor(Remedy):
    """Move the cursor to `position`. If it is `None`, the operator chooses one."""

    kind = "seek"
    position: str | None = None


@dataclass(frozen=True)
class ResetPipeline(Remedy):
    """Delete the cursor and, if `clear_graphs` is true, the replicated graphs."""

    kind = "reset"
    clear_graphs: bool = False


@dataclass(frozen=True)
class SetOption(Remedy):
    """Set the pipeline's configuration `key`, such as "source.partitions", to `value`."""

    kind = "set"
    key: str
    value: str | bool = True


@dataclass(frozen=True)
class RunCommand(Remedy):
    """Run a `command`, such as "verify", on the pipeline, with further `arguments`."""

    kind = "run"
    command: str
    arguments: tuple[str, ...] = ()


_CLASSES = {remedy_class.kind: remedy_class for remedy_class in Remedy.__subclasses__()}


def parse_remedy(fields: dict[str, Any]) -> Remedy:
    """Parse the result of `Remedy.to_json`."""
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
    return _CLASSES[values.pop("kind")](**values)
