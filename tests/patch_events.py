"""Helpers that compare a reader's events regardless of how it grouped the rows."""

from syncd.formats.transactions import EndOfInputMode, read_transactions


def flatten_events(events):
    """Return one item per row. Only the last of consecutive blocks keeps its position."""
    flattened = []
    for kind, value, line, end in events:
        if kind != "ROWS":
            flattened.append((kind, value, line, end))
            continue
        if flattened and flattened[-1][0] == "END OF ROWS":
            flattened.pop()
        flattened += [*value, ("END OF ROWS", line, end)]
    return flattened


def split_chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def assemble_events(events):
    """Merge consecutive blocks first, since an implicit transaction has its first block's line."""
    merged_events = []
    for kind, value, line, end in events:
        if kind == "ROWS" and merged_events and merged_events[-1][0] == "ROWS":
            value = merged_events.pop()[1] + value
        merged_events.append((kind, value, line, end))
    return list(read_transactions(merged_events, "test", EndOfInputMode.CLOSED))
