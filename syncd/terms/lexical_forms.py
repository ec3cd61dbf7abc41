"""Determines when a value is removed from a store that merges its lexical forms."""

from dataclasses import dataclass, field

UNKNOWN_FORM = "unknown"
"""Stands for a value's forms from before the cursor. If it is present, the store had the value."""


@dataclass(slots=True)
class NetEffect:
    """The net effect of one transaction on the lexical forms of one value."""

    added: set[str] = field(default_factory=set)
    deletes: set[str] = field(default_factory=set)
    """The forms whose last row is a delete."""
    first_delete: str = ""
    """The form in the first row, if that is a delete."""

    def add_row(self, op: str, form: str) -> None:
        """Record the transaction's next row; `op` is "A" or "D"."""
        if op == "A":
            self.added.add(form)
            self.deletes.discard(form)
        else:
            if not (self.added or self.deletes):
                self.first_delete = form
            self.deletes.add(form)


@dataclass(slots=True)
class FormSet:
    """The lexical forms of one value, for one subject, predicate and graph."""

    added: set[str] = field(default_factory=set)
    """The forms that the log has added since the value was last absent."""
    deleted: set[str] = field(default_factory=set)
    """Those of `added` that it has deleted since. Deleting one again changes nothing."""

    @property
    def present(self) -> set[str]:
        """The forms that the log holds."""
        return self.added - self.deleted

    def allow_unknown_forms(self) -> None:
        """Record that these forms come from an incomplete log, so there may be others."""
        self.added.add(UNKNOWN_FORM)
        self.deleted.add(UNKNOWN_FORM)

    def depends_on_unknown_forms(self, effects: list[NetEffect]) -> bool:
        """Return whether the result of `effects` depends on what `UNKNOWN_FORM` stands for."""
        if UNKNOWN_FORM not in self.added:
            return False
        known_forms = set(self.added) if UNKNOWN_FORM in self.deleted else None
        for effect in effects:
            if known_forms is not None:
                known_forms |= effect.added
            if effect.deletes.difference(known_forms or ()):
                return True
        return False

    def apply_effect(self, effect: NetEffect) -> None:
        """Apply one transaction, deletes first. Deleting a form not added deletes the value."""
        self.added |= effect.added & effect.deletes
        deletes_value = not self.added >= effect.deletes
        self.deleted |= effect.deletes
        inserts = effect.added - effect.deletes
        if deletes_value or not (inserts or self.present):
            self.added, self.deleted = set(), set()
        self.added |= inserts
        self.deleted -= inserts
