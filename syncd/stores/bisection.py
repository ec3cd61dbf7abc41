"""Bisection of a request that a store rejects."""

from collections.abc import Callable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Error = TypeVar("_Error", bound=Exception)


def bisect_on_error(
    items: list[_Item],
    send_items: Callable[[list[_Item]], _Result],
    error_types: type[_Error] | tuple[type[_Error], ...],
    handle_item_error: Callable[[_Item, _Error], _Result] | None = None,
) -> Iterator[_Result]:
    """Yield `send_items(items)`. If it raises one of `error_types`, process each half likewise.

    For a single item that fails, yield the result of `handle_item_error`, or raise without one.
    Requests are sent lazily, in the order of `items`.
    """
    pending_parts = [items] if items else []
    while pending_parts:
        part = pending_parts.pop()
        try:
            result = send_items(part)
        except error_types as error:
            if middle := len(part) // 2:
                pending_parts += [part[middle:], part[:middle]]
                continue
            if handle_item_error is None:
                raise
            result = handle_item_error(part[0], error)
        yield result
