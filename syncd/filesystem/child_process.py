"""Fills sorters in a forked process, so that a second input is sorted on a second core."""

import marshal
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from syncd.filesystem.external_sort import ExternalSorter

_PARENT_CHECK_INTERVAL_SECONDS = 0.1


@contextmanager
def fill_in_child_process(
    sorters: Sequence[ExternalSorter], fill_sorters: Callable[[], None]
) -> Iterator[None]:
    """Run `fill_sorters` concurrently with the block. The process must have no other thread.

    If the child fails, `fill_sorters` runs again in this process, where it raises its error.
    """
    for sorter in sorters:
        sorter.open_file()
    parent_id = os.getpid()
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as pipe:
        try:
            process_id = os.fork()
        except OSError:  # A limit on processes or memory.
            process_id = -1
        if not process_id:
            os.close(read_descriptor)
            _run_child(sorters, fill_sorters, write_descriptor, parent_id)
        os.close(write_descriptor)
        try:
            yield
            result = pipe.read()
        finally:
            if process_id > 0:
                with suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD may be ignored.
                    os.kill(process_id, signal.SIGKILL)
                    os.waitpid(process_id, 0)
    try:
        runs_by_sorter = marshal.loads(result)
    except EOFError:
        for sorter in sorters:
            sorter.close()
        fill_sorters()
        return
    for sorter, runs in zip(sorters, runs_by_sorter, strict=True):
        sorter.import_runs(runs)


def _run_child(
    sorters: Sequence[ExternalSorter],
    fill_sorters: Callable[[], None],
    descriptor: int,
    parent_id: int,
) -> NoReturn:
    def exit_if_orphaned(*_: object) -> None:
        if os.getppid() != parent_id:
            os._exit(0)

    try:
        # A parent that a signal terminates cannot kill this process, which holds its stdout open.
        signal.signal(signal.SIGALRM, exit_if_orphaned)
        interval = _PARENT_CHECK_INTERVAL_SECONDS
        signal.setitimer(signal.ITIMER_REAL, interval, interval)
        fill_sorters()
        with open(descriptor, "wb") as pipe:
            pipe.write(marshal.dumps([sorter.export_runs() for sorter in sorters]))
    finally:
        os._exit(0)  # The parent's cleanup and buffered output must not run twice.
