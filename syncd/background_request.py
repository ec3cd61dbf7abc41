"""Lets the caller of one blocking request compute while the store works."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TypeVar

_Result = TypeVar("_Result")

_on_sent: ContextVar[Callable[[], object] | None] = ContextVar("on_sent", default=None)


def start_request(
    send_request: Callable[[], _Result], in_background: bool
) -> Callable[[], _Result]:
    """Return a function that waits for the result of `send_request`.

    Without `in_background` that function is `send_request` itself, and no thread is used.
    """
    return _submit_request(send_request).result if in_background else send_request


def _submit_request(send_request: Callable[[], _Result]) -> Future[_Result]:
    """Call `send_request` in a thread, and return once the request is sent or has finished.

    Returning earlier would delay the request: each of its socket writes would wait for the GIL.
    """
    future: Future[_Result] = Future()
    sent_event = threading.Event()

    def run_request() -> None:
        _on_sent.set(sent_event.set)
        try:
            future.set_result(send_request())
        except BaseException as error:
            future.set_exception(error)
        sent_event.set()

    # A daemon thread, so that an interrupted process does not wait for the response.
    threading.Thread(
        target=copy_context().run, args=(run_request,), name="syncd-request", daemon=True
    ).start()
    sent_event.wait()
    return future


def overlap_request(send_request: Callable[[], _Result], on_sent: Callable[[], object]) -> _Result:
    """Call `send_request`, which calls `on_sent` before it reads its response. No thread is used.

    `on_sent` must not raise an `Exception`, which would count as a failure of the request.
    """
    token = _on_sent.set(on_sent)
    try:
        return send_request()
    finally:
        _on_sent.reset(token)


def notify_request_sent() -> None:
    """Start the work that overlaps the current request, if any, since only the store's remains."""
    if on_sent := _on_sent.get():
        _on_sent.set(None)  # `on_sent` may send a request of its own.
        on_sent()
